"""The result of a fit."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from cse import store
from cse.display import summary_html
from cse.display import summary_text as summary_text
from cse.errors import ConvergenceWarning, DataWarning, InputError, suggestion
from cse.request import Request
from cse.results import outputs
from cse.results.low_rank_components import Findings
from cse.results.networks import Network
from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.solution import Solution

if TYPE_CHECKING:
    import pandas as pd


# An output with a dense block of more entries than this is left out of a fit's files.
WRITTEN_ENTRIES = 10_000**2
SHOWN_NAMES = 5


class Fit:
    """`theta`, `z` and each output by name are NumPy arrays, built on first use."""

    def __init__(self, program: CompiledProgram, request: Request, solution: Solution) -> None:
        self._program, self._solution, self._params = program, solution, request.problem.params
        self._axes, self._tol = request.axes, request.problem.job.tol
        samples = request.samples
        self._sampled = {"statistic": samples.statistic.name, "n": samples.n} if samples else {}
        self._notes = request.notes
        self._findings = Findings(program, solution, self._params)
        self.objective, self.gap = float(solution.objective), float(solution.gap)
        self.status, self.solver, self.reduction = solution.status, solution.solver, solution.reduction

    def _warned(self) -> Fit:
        for note in self._findings.notes():
            warnings.warn(note, DataWarning, 3)
        if self.status == "uncertified" or (self.status != "optimal" and self.gap == np.inf):
            warnings.warn(
                f"no dual bound was found, so the gap is infinite ({self.status})", ConvergenceWarning, 3
            )
        elif self.status != "optimal":
            message = (
                f"stopped ({self.status}) with a gap of {self.gap:.2g}, which does not meet tol={self._tol:g}"
            )
            warnings.warn(message, ConvergenceWarning, 3)
        return self

    @property
    def theta(self) -> Array:
        return self._solution.theta

    @property
    def z(self) -> Array:
        """The dual point behind the gap."""
        return self._solution.z

    @property
    def labels(self) -> Array:
        """The block of each variable, or the cluster of each row."""
        return self._solution.labels

    @property
    def params(self) -> dict[str, Any]:
        return {p.name: getattr(self._params, p.name) for p in self._program.signature.parameters}

    def __getattr__(self, name: str) -> Any:
        """Outputs come first, so a program may use the name of any extra for one of its own."""
        if name.startswith("_"):
            raise AttributeError(name)
        program = self._program
        if name in program.outputs:
            value = self._dense(name)
        elif name in (extras := self._extras()):
            value = extras[name]()
            if callable(value):  # keeping a method would tie the fit's arrays in a cycle
                return value
        else:
            raise AttributeError(
                f"a fit of '{self._program.name}' has no '{name}'. {suggestion(name, dir(self))}"
            )
        setattr(self, name, value)
        return value

    def _extras(self) -> dict[str, Any]:
        return {
            "iterations": lambda: self._solution.iterations,
            "notes": lambda: (*self._notes, *self._findings.notes()),
            "names": lambda: self._axes[-1],
            "outputs": lambda: tuple(self._program.outputs),
            "to_networkx": lambda: self._to_networkx,
            "centrality": lambda: self._centrality,
            "graphml": lambda: self._graphml,
            "plot": lambda: self._plot,
            **self._findings.offered(),
        }

    def _tables(self) -> list[str]:
        """What is worth a file."""
        program, largest = self._program, outputs.largest_part(self._solution)
        names = []
        for name in program.outputs or ["theta"]:
            if (
                largest > WRITTEN_ENTRIES
                and self._is_blockwise(name)
                and not outputs.keeps_pattern(program, name)
            ):
                cause = f"{name} fills in a block of {largest:,} entries"
                warnings.warn(
                    f"{cause}, so it gets no file. In Python, fit.{name} builds it.", DataWarning, 2
                )
            else:
                names.append(name)
        return [*names, *self._findings.tables()]

    def __dir__(self) -> list[str]:
        own = [name for name in super().__dir__() if not name.startswith("_")]
        return sorted({*own, *self._program.outputs, *self._extras()})

    def _dense(self, name: str) -> Any:
        return outputs.dense_output(self._program, name, self._solution, self._params)

    def _known(self, name: str | None) -> str:
        names = [*self._program.outputs, "theta"]
        if name is not None and name not in [*names, "z", *self._findings.offered()]:
            raise InputError(f"there is no output '{name}'. {suggestion(name, names)}")
        return name or names[0]

    def _is_blockwise(self, name: str) -> bool:
        program = self._program
        return name in ("theta", *program.outputs) and outputs.is_blockwise(program, name, self._solution)

    def _shape(self, name: str) -> tuple[int, ...]:
        return self._solution.x.shape if self._is_blockwise(name) else np.shape(getattr(self, name))

    def _triplets(self, name: str) -> outputs.Triplets:
        if self._is_blockwise(name):
            return outputs.sparse_output(self._program, name, self._solution, self._params)
        array = np.atleast_1d(getattr(self, name))
        return np.nonzero(array), array[np.nonzero(array)]

    def sparse(self, name: str | None = None) -> Any:
        """An output, by default the first, as a SciPy sparse array."""
        name = self._known(name)
        coordinates, values = self._triplets(name)
        array = scipy.sparse.coo_array((values, coordinates), self._shape(name) or (1,))
        return array.tocsr() if array.ndim == 2 else array

    def frame(self, name: str | None = None) -> pd.DataFrame:
        """An output with the data's names. The classes of a stack come one under another."""
        import pandas as pd

        name = self._known(name)
        values = np.atleast_1d(getattr(self, name))
        named = dict(zip(self._solution.x.shape[::-1], self._axes[::-1]))
        axes = (
            self._axes
            if values.shape == self._solution.x.shape
            else [named.get(size) for size in values.shape]
        )
        if values.ndim == 1:
            return pd.DataFrame({name: values}, index=axes[0])
        if values.ndim == 2:
            return pd.DataFrame(values, *axes)
        rows = pd.MultiIndex.from_product(
            [axes[k] or range(values.shape[k]) for k in (0, 1)], names=["class", None]
        )
        return pd.DataFrame(values.reshape(len(rows), -1), rows, axes[2])

    def edges(self) -> pd.DataFrame:
        """A row of source, target and weight for each nonzero pair in the first output shaped like x."""
        return self._network().edges()

    def _network(self) -> Network:
        shape = self._solution.x.shape
        if len(shape) == 1:
            raise InputError("a vector has no edges; use frame() or sparse()")
        name = next(name for name in [*self._program.outputs, "theta"] if self._shape(name) == shape)
        coordinates, values = self._triplets(name)
        chosen = np.lexsort(coordinates[::-1])
        if symmetric := self._program.signature.input.is_symmetric:
            chosen = chosen[coordinates[-2][chosen] < coordinates[-1][chosen]]
        places = tuple(axis[chosen] for axis in coordinates)
        return Network(name, shape, self._axes, symmetric, places, values[chosen])

    def _to_networkx(self) -> Any:
        """A networkx graph of all variables, isolated ones too. A stack gives a multigraph keyed by class."""
        return self._network().to_networkx()

    def _centrality(self, paths: bool = True) -> pd.DataFrame:
        """Degree, strength and expected influence of each node; with `paths`, closeness and betweenness."""
        return self._network().centrality(paths)

    def _graphml(self) -> str:
        """The network as GraphML text."""
        return self._network().graphml()

    def _plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw `cse.plots.network`, or `matrix` or `vector` if x is not symmetric. Returns the axes."""
        from cse import plots

        if self._program.signature.input.is_symmetric:
            return plots.network(self, ax, **options)
        return (plots.vector if len(self._solution.x.shape) == 1 else plots.matrix)(self, ax, **options)

    def summary(self) -> dict[str, Any]:
        """What the command line prints."""
        layout, shape = self.reduction.layout, self._solution.x.shape
        summary: dict[str, Any] = {"estimator": self._program.name, **self._sampled}
        coordinates, values = self._triplets("theta")
        symmetric = self._program.signature.input.is_symmetric
        summary |= {"p": shape[-1]} if symmetric else {"shape": list(shape)}
        if self._axes[-1] is not None:
            summary["variables"] = list(map(str, self._axes[-1][:SHOWN_NAMES]))
        summary["params"] = {name: value for name, value in self.params.items() if np.ndim(value) == 0}
        summary["reduction"] = self.reduction.kind
        if isinstance(layout, Blocks) and self.reduction.kind != "none":
            sizes = layout.heights if symmetric else layout.heights + layout.widths
            summary |= {
                "blocks": sizes[sizes > 1].tolist(),
                "singletons": len(self.reduction.labels) - int(sizes[sizes > 1].sum()),
            }
        summary |= (
            {"edges": int(np.sum(coordinates[-2] < coordinates[-1]))}
            if symmetric
            else {"nonzeros": len(values)}
        )
        summary |= self._findings.summary()
        summary |= {name: getattr(self, name) for name in ("solver", "status", "objective", "gap")}
        return summary | {"notes": list(self._extras()["notes"]())}

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (store.runtime_digest(),), {"_program": self._program, **vars(self)}

    def __repr__(self) -> str:
        return summary_text(self.summary())

    def _repr_html_(self) -> str:
        summary = self.summary()
        return summary_html(summary, self._network().strongest(10) if "edges" in summary else ())


def _unpickled(runtime: object) -> Fit:
    """Pickles of every version name this function, and call it before they read anything else."""
    if runtime != store.runtime_digest():
        raise InputError(
            "this fit was pickled by another version of cse. Fit again, or open it with that version and "
            "save its results with edges() or frame()."
        )
    return Fit.__new__(Fit)
