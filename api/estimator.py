"""A compiled estimator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any

from cse import store
from cse.compiling import recompiled
from cse.errors import InputError
from cse.runtime.modules import import_text

if TYPE_CHECKING:
    from cse.fit import Fit
    from cse.runtime.core.program import CompiledProgram
    from cse.shared_reduction import SharedReduction
    from cse.tree import Tree
    from cse.tuning.bootstrap import Bootstrap
    from cse.tuning.comparison import Comparison
    from cse.tuning.paths import Path
    from cse.verification import VerificationReport


class Estimator:
    """Made by `cse.load` or `cse.compile`. Methods import the runtime late: a proof needs none of it."""

    def __init__(self, artefact: store.Artefact) -> None:
        self.artefact = artefact
        self.name, self.description, self.source = artefact.name, artefact.description, artefact.module

    def explain(self) -> str:
        """The proof: each check and its reason, the rule, and the solver."""
        from cse.display import Text

        return Text(self.artefact.proof)

    @property
    def module(self) -> ModuleType:
        """`source`, imported."""
        return import_text(self.name, self.source)

    @cached_property
    def program(self) -> CompiledProgram:
        """What `source` exports."""
        return self.module.PROGRAM

    def reduce(self, x: Any = None, *, executor: Any = None, **arguments: Any) -> SharedReduction:
        """The reduction for this input, without solving: `.kind`, `.labels` and `.x`. `fit` accepts it."""
        from cse.shared_reduction import SharedReduction

        return SharedReduction(self.program, x, arguments, executor)

    def tree(self, x: Any = None, *, over: str | None = None, executor: Any = None, **arguments: Any) -> Tree:
        """The blocks at every value of the parameter `over`, by default the first level of the set."""
        from cse.tree import grow

        return grow(self.program, x, over, arguments | {"executor": executor})

    def verify(self, trials: int = 8, seed: int = 0) -> VerificationReport:
        """Compare reduced, unreduced and cvxpy solutions of random problems. True if all agree."""
        from cse.verification import verify

        return verify(self.program, trials, seed)

    def fit(
        self,
        x: Any = None,
        *,
        backend: str = "native",
        progress: bool = False,
        executor: Any = None,
        **arguments: Any,
    ) -> Fit:
        """Solve for the input `x`, a reduction of it, or samples in the rows of `data=`.

        Parameters are passed by name. Options: tol, max_iter, time_limit, reduce, backend, progress,
        executor, and for samples statistic, missing, classes, columns, exclude, transpose, na_values and
        sample_weight. A regression takes its design by name, or `data=` with `response=`; also offset.
        """
        import cse.fitting

        return cse.fitting.fit(self.program, x, backend, progress, executor, arguments)

    def path(
        self,
        x: Any = None,
        *,
        steps: int | None = None,
        progress: bool = False,
        executor: Any = None,
        **arguments: Any,
    ) -> Path:
        """Fits along the parameter given as a list, or along an automatic grid of `steps` values for `over`.

        Takes the options of `fit`. `max_block`, `max_edges` and `time_limit` end the path early.
        """
        from cse.tuning.tracing import trace

        return trace(self.program, x, steps, progress, executor, arguments)

    def select(
        self,
        x: Any = None,
        *,
        by: str | None = None,
        progress: bool = False,
        executor: Any = None,
        **arguments: Any,
    ) -> Fit:
        """The fit on a path that is best by "ebic", "cv" or "stars". Its `.selection` has the scores.

        The default is "ebic", or "cv" for a program of the rows themselves, which has no likelihood.
        The number of clusters is chosen by "gap", with min_size, max_clusters, references and seed.

        Two lists, or two names in `over`, make a choice over two parameters.
        Takes the options of `path`; for EBIC n and ebic_gamma; for cross-validation cv and one_se; and for
        StARS subsamples, subsample_size, stars_threshold, stars_scale and seed.
        """
        from cse.tuning.selection import select

        return select(self.program, x, by, progress, executor, arguments)

    def bootstrap(
        self,
        x: Any = None,
        *,
        by: str | None = None,
        progress: bool = False,
        executor: Any = None,
        **arguments: Any,
    ) -> Bootstrap:
        """Intervals and inclusion frequencies from resamples of the rows of `data=`.

        Options: resamples, seed, confidence, drop and groups. With `by`, each resample makes its own choice
        as `select` does, unless reselect=False.
        """
        from cse.tuning.bootstrap import bootstrap

        return bootstrap(self.program, x, by, progress, executor, arguments)

    def compare(
        self, *, by: str | None = None, progress: bool = False, executor: Any = None, **arguments: Any
    ) -> Comparison:
        """A permutation test of two groups: `data=` with `classes=`, or a dict of two tables.

        Options: permutations, paired and seed. With `by`, each group of each permutation makes its own
        choice as `select` does.
        """
        from cse.tuning.comparison import compare

        return compare(self, by, progress, executor, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.artefact, store.runtime_digest())

    def __repr__(self) -> str:
        return f"<Estimator {self.name}>"


def _restored(artefact: store.Artefact, runtime: str) -> Estimator:
    """Pickles name this function. Under another runtime, the program is compiled again."""
    return Estimator(artefact if runtime == store.runtime_digest() else recompiled(artefact))


def reduce(
    estimators: Sequence[Estimator], x: Any = None, *, executor: Any = None, **arguments: Any
) -> SharedReduction:
    """The smallest reduction that serves every estimator. Each takes the parameters that it has."""
    from cse.shared_reduction import reduce_for_all

    members = list(estimators) if isinstance(estimators, list | tuple) else []
    if not members or not all(isinstance(member, Estimator) for member in members):
        raise InputError("reduce takes a list of estimators, as made by cse.load or cse.compile")
    return reduce_for_all([member.program for member in members], x, arguments, executor)
