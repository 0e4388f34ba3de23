"""What every kind of fit offers. The kinds are in `cse.results`."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Hashable
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import scipy.sparse

from cse import store
from cse.data.naming import Names
from cse.display import summary_html, summary_text
from cse.errors import ConvergenceWarning, DataWarning, InputError, LimitError, suggestion
from cse.refitting import refitted, usual_tol
from cse.request import Request
from cse.results.networks import entry_table
from cse.results.outputs import FitOutput, triplets_of
from cse.runtime.core.arrays import Array
from cse.runtime.core.parts import sparse_sum
from cse.runtime.core.problem import Problem, job_of
from cse.runtime.reductions.reduction import BlockReduction

if TYPE_CHECKING:
    import networkx
    import pandas as pd
    from matplotlib.axes import Axes

    from cse.runtime.core.program import CompiledProgram
    from cse.runtime.core.solution import Solution
    from cse.tuning.search import Selection

# An output with a dense block of more entries than this is left out of a fit's files.
WRITTEN_ENTRIES = 10_000**2
# An output with more entries than this, under a tenth of them nonzero, is written as a list.
DENSE_ENTRIES = 5000**2
SHOWN_NAMES = 5

SomeFit = TypeVar("SomeFit", bound="Fit")
# Draws one picture when called with `ax=`.
Panel = Callable[..., "Axes"]


class Fit(store.Versioned):
    """`theta`, `z` and each output by name are NumPy arrays, built on first use."""

    # The properties that `frame` and `sparse` take besides the outputs, and those of them that get a file.
    ARRAYS: ClassVar[tuple[str, ...]] = ()
    WRITTEN: ClassVar[tuple[str, ...]] = ()
    # Only on a fit that `select` chose.
    selection: Selection

    def __init__(self, program: CompiledProgram, request: Request, solution: Solution) -> None:
        # `output` is a word of the language, so no output of a program can hide it.
        self.output = FitOutput(program, solution, request.problem.params, request.axes)
        if samples := request.samples:
            self.output.sample_sizes = tuple(summary.n for summary in samples.summaries)
        self._sampled = {"statistic": samples.statistic.name, "n": samples.n} if samples else {}
        self._notes, self._tol = request.notes, request.problem.job.tol
        self._decides = request.problem.job.decides
        self.objective, self.gap = float(solution.objective), float(solution.gap)
        self.status, self.solver, self.reduction = solution.status, solution.solver, solution.reduction

    @property
    def theta(self) -> Array:
        return self.output.solution.theta

    @property
    def z(self) -> Array:
        """The dual point behind the gap."""
        return self.output.solution.z

    @property
    def labels(self) -> Array:
        """The block of each variable, or the cluster of each row."""
        return self.output.solution.labels

    @property
    def iterations(self) -> int:
        return self.output.solution.iterations

    @property
    def undecided(self) -> int:
        """How many entries, pairs of rows or singular values could not be told zero or nonzero."""
        return self.output.solution.undecided

    @property
    def params(self) -> dict[str, Any]:
        values = vars(self.output.params)
        return {each.name: values[each.name] for each in self.output.program.signature.parameters}

    @property
    def names(self) -> Names:
        """The names of the variables, if the input had any."""
        return self.output.axes[-1]

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the program's outputs. Each is an attribute."""
        return tuple(self.output.program.outputs)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self._notes, *self.caveats())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "output":
            raise AttributeError(name)
        program = self.output.program
        if name not in program.outputs:
            raise AttributeError(f"a fit of '{program.name}' has no '{name}'. {suggestion(name, dir(self))}")
        return self.output.dense(name)

    def __dir__(self) -> list[str]:
        return sorted({*(name for name in super().__dir__() if name[0].islower()), *self.outputs})

    def _known(self, name: str | None) -> str:
        names = self.output.names
        if name is not None and name not in [*names, "z", *self.ARRAYS]:
            raise InputError(f"there is no output '{name}'. {suggestion(name, names)}")
        return name or names[0]

    def sparse(self, name: str | None = None) -> scipy.sparse.csr_array | scipy.sparse.coo_array:
        """An output, by default the first, as a SciPy sparse array."""
        if (name := self._known(name)) in self.output.names:
            (coordinates, values), shape = self.output.triplets(name), self.output.shape(name)
        else:
            (coordinates, values), shape = triplets_of(dense := getattr(self, name)), np.shape(dense)
        array = scipy.sparse.coo_array((values, coordinates), shape or (1,))
        return array.tocsr() if array.ndim == 2 else array

    def frame(self, name: str | None = None) -> pd.DataFrame:
        """An output with the data's names. The classes of a stack come one under another."""
        import pandas as pd

        name, shape = self._known(name), self.output.solution.x.shape
        values = np.atleast_1d(self.output.dense(name) if name in self.outputs else getattr(self, name))
        named = dict(zip(shape[::-1], self.output.axes[::-1]))
        axes = self.output.axes if values.shape == shape else [named.get(size) for size in values.shape]
        if values.ndim == 1:
            return pd.DataFrame({name: values}, index=axes[0])
        if values.ndim == 2:
            return pd.DataFrame(values, *axes)
        rows = pd.MultiIndex.from_product(
            [axes[k] or range(values.shape[k]) for k in (0, 1)], names=["class", None]
        )
        return pd.DataFrame(values.reshape(len(rows), -1), rows, axes[2])

    def refit(
        self, *, tol: float | None = None, max_iter: int | None = None, time_limit: float | None = None
    ) -> Fit:
        """The fit with no penalty that has this fit's zeros. Constraints stay."""
        output, options = self.output, {"tol": tol, "max_iter": max_iter, "time_limit": time_limit}
        job = job_of(options, usual_tol(output.program), self.names)
        request = self._request_for(Problem(output.solution.x, output.params, job))
        fit = type(self)(output.program, request, refitted(output, job))
        fit._sampled = self._sampled | {"refit": "no penalty, on the support at these params"}
        if "selection" in vars(self):
            fit.selection = self.selection
        return warned(outputs_first(fit))

    def _request_for(self, problem: Problem) -> Request:
        return Request(problem, self.output.axes, None, self._notes)

    def edges(self) -> pd.DataFrame:
        """A row of source, target and weight for each nonzero pair in the first output shaped like x."""
        return self.output.network().edges()

    def to_networkx(self) -> networkx.Graph:
        """A networkx graph of all variables, isolated ones too. A stack gives a multigraph keyed by class."""
        return self.output.network().to_networkx()

    def centrality(self, paths: bool = True, *, groups: Any = None) -> pd.DataFrame:
        """Degree, strength and expected influence of each node, and its predictability in a Gaussian model.

        `paths` adds closeness and betweenness, and `groups` bridge strength and bridge expected influence.
        """
        table = self.output.network().centrality(paths, groups)
        if self.output.has_predictability:
            try:
                table["predictability"] = self.output.predictability().ravel()
            except LimitError as error:
                warnings.warn(f"there is no column predictability: {error}", DataWarning, 2)
        return table

    def communities(self, of_class: Hashable | None = None) -> pd.Series:
        """A label for each node, from absolute weights. The classes of a stack share theirs."""
        network = self.output.network()
        return (network if of_class is None else network.of_class(of_class)).communities()

    def graphml(self) -> str:
        """The network as GraphML text."""
        return self.output.network().graphml()

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the fit, and return the axes."""
        raise NotImplementedError

    def panels(self, picture: str, order: Callable[[], Array | None]) -> list[Panel]:
        """What `--plot` draws. `picture` is "network" or "matrix", and `order` sorts a matrix's variables."""
        return [self.plot]

    def caveats(self) -> tuple[str, ...]:
        """The notes that are about the solution, and not about the data."""
        return ()

    def counts(self) -> dict[str, int]:
        """The lines of the summary that depend on the kind of fit."""
        blocks = sparse_sum(self.output.program.parts, self.output.solution).blocks
        return {"nonzeros": sum(len(block.nonzeros.values) for block in blocks)}

    def summary(self) -> dict[str, Any]:
        """What the command line prints."""
        summary: dict[str, Any] = {"estimator": self.output.program.name, **self._sampled, **self._sizes()}
        if self.names is not None:
            summary["variables"] = list(map(str, self.names[:SHOWN_NAMES]))
        summary["params"] = {name: value for name, value in self.params.items() if np.ndim(value) == 0}
        summary["reduction"] = self.reduction.kind
        outcome = {"solver": self.solver, "status": self.status, "objective": self.objective, "gap": self.gap}
        counts = self._blocks() | self.counts() | self._ties()
        return summary | counts | outcome | {"notes": list(self.notes)}

    def _ties(self) -> dict[str, int]:
        """With a `tol` or after a stop, doubt is no news, and is not worth the count's cost."""
        try:
            count = self.undecided if self._decides and self.status == "optimal" else 0
        except (InputError, LimitError):  # x has changed, or there is no room to count
            return {}
        return {"undecided": count} if count else {}

    def _sizes(self) -> dict[str, Any]:
        shape = self.output.solution.x.shape
        return (
            {"p": shape[-1]} if self.output.program.signature.space.is_symmetric else {"shape": list(shape)}
        )

    def _blocks(self) -> dict[str, Any]:
        if not isinstance(self.reduction, BlockReduction):
            return {}
        layout, symmetric = self.reduction.layout, self.output.program.signature.space.is_symmetric
        sizes = layout.heights if symmetric else layout.heights + layout.widths
        blocks = sizes[sizes > 1]
        return {"blocks": blocks.tolist(), "singletons": len(self.reduction.labels) - int(blocks.sum())}

    def files(self) -> dict[str, pd.DataFrame | str]:
        """What `--out` writes, by the name of each file."""
        output = self.output
        files: dict[str, pd.DataFrame | str] = {}
        has_own = len(self.outputs) > len(output.program.parts)
        for name in self.outputs if has_own else output.names:
            blockwise, shape = output.is_blockwise(name), output.shape(name)
            if blockwise and output.largest_block > WRITTEN_ENTRIES and not output.keeps_pattern(name):
                cause = f"{name} fills in a block of {output.largest_block:,} entries"
                warnings.warn(
                    f"{cause}, so it gets no file. In Python, fit.{name} builds it.", DataWarning, 2
                )
                continue
            if blockwise and math.prod(shape) > DENSE_ENTRIES:
                coordinates, values = output.triplets(name)
                if 10 * len(values) < math.prod(shape):
                    order = np.lexsort(coordinates[::-1])
                    places = [axis[order] for axis in coordinates]
                    files[f"{name}_nonzeros.csv"] = entry_table(places, output.axes, value=values[order])
                    continue
            files[f"{name}.csv"] = self.frame(name)
        return files | {f"{name}.csv": self.frame(name) for name in self.WRITTEN}

    def path_files(self) -> dict[str, pd.DataFrame]:
        """This fit's rows in each file that `--out` writes for a path."""
        return {"edges.csv": self.edges()}

    def __repr__(self) -> str:
        return summary_text(self.summary())

    def _repr_html_(self) -> str:
        summary = self.summary()
        return summary_html(summary, self.output.network().strongest(10) if "edges" in summary else ())


def warned(fit: SomeFit, stacklevel: int = 3) -> SomeFit:
    """The fit, once its caveats and any failure to converge have been issued as warnings."""
    own = unshadowed(fit)
    for note in own.caveats():
        warnings.warn(note, DataWarning, stacklevel)
    if fit.status == "uncertified" or (fit.status != "optimal" and fit.gap == np.inf):
        warnings.warn(
            f"no dual bound was found, so the gap is infinite ({fit.status})", ConvergenceWarning, stacklevel
        )
    elif fit.status != "optimal":
        message = f"stopped ({fit.status}) with a gap of {fit.gap:.2g}, which does not meet tol={own._tol:g}"
        warnings.warn(message, ConvergenceWarning, stacklevel)
    return fit


class _Shadowed(Fit):
    """A view of a fit in which the program's outputs hide members of the same name.

    The members run on the fit itself, so a kind of fit can use its own names freely.
    """

    def __getattribute__(self, name: str) -> Any:
        fit = unshadowed(self)
        if name == "__reduce_ex__":
            return lambda protocol: (outputs_first, (fit,))
        return fit.output.dense(name) if name in fit.outputs else getattr(fit, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(unshadowed(self), name, value)

    def __repr__(self) -> str:
        return repr(unshadowed(self))

    def __dir__(self) -> list[str]:
        return dir(unshadowed(self))


def outputs_first(fit: SomeFit) -> SomeFit:
    """The fit as users get it: a program's own output wins over any member's name."""
    kind: type = type(fit)
    members, view_class = _view_of(kind)
    if members.isdisjoint(fit.output.program.outputs):
        return fit
    view: SomeFit = object.__new__(view_class)
    object.__setattr__(view, "_fit", fit)
    return view


def unshadowed(fit: SomeFit) -> SomeFit:
    """The fit with all the members of its class, whatever the program calls its outputs."""
    return object.__getattribute__(fit, "_fit") if isinstance(fit, _Shadowed) else fit


@cache
def _view_of(kind: type) -> tuple[frozenset[str], type]:
    return frozenset(dir(kind)), type(kind.__name__, (_Shadowed, kind), {"__module__": kind.__module__})


def _unpickled(estimator: object) -> None:
    """Fits that earlier versions pickled call this before they read anything else."""
    store.require_version(None)
