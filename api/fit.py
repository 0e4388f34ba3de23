"""The result of a fit."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from cse import outputs, store
from cse.errors import ConvergenceWarning, DataWarning, InputError, suggestion
from cse.findings import Findings
from cse.request import Request
from cse.runtime.arrays import Array
from cse.runtime.layout import Blocks
from cse.runtime.solution import Solution

if TYPE_CHECKING:
    import pandas as pd

    from cse.estimator import Estimator


class Fit:
    """`theta`, `z` and each output by name are NumPy arrays, built on first use."""

    def __init__(self, estimator: Estimator, request: Request, solution: Solution) -> None:
        self._estimator, self._solution, self._given = estimator, solution, request.problem.given
        self._axes, self._tol = request.axes, request.problem.job.tol
        samples = request.samples
        self._sampled = {"statistic": samples.statistic, "n": samples.n} if samples else {}
        self._notes = samples.notes if samples else ()
        self._findings = Findings(estimator, solution, self._given)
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
        """The block of each variable."""
        return self.reduction.labels

    @property
    def params(self) -> dict[str, Any]:
        return {p.name: getattr(self._given, p.name) for p in self._estimator.module.SIGNATURE.parameters}

    def __getattr__(self, name: str) -> Any:
        """Outputs come first, so a program may use the name of any extra for one of its own."""
        if name.startswith("_"):
            raise AttributeError(name)
        module = self._estimator.module
        if name in module.OUTPUTS:
            value = self._dense(name)
        elif name in (extras := self._extras()):
            value = extras[name]()
        else:
            raise AttributeError(
                f"a fit of '{self._estimator.name}' has no '{name}'. {suggestion(name, dir(self))}"
            )
        setattr(self, name, value)
        return value

    def _extras(self) -> dict[str, Any]:
        return {
            "iterations": lambda: self._solution.iterations,
            "notes": lambda: (*self._notes, *self._findings.notes()),
            "names": lambda: self._axes[-1],
            "outputs": lambda: tuple(self._estimator.module.OUTPUTS),
            **self._findings.offered(),
        }

    def _tables(self) -> list[str]:
        """What is worth a file."""
        return [*(self._estimator.module.OUTPUTS or ["theta"]), *self._findings.tables()]

    def __dir__(self) -> list[str]:
        own = [name for name in super().__dir__() if not name.startswith("_")]
        return sorted({*own, *self._estimator.module.OUTPUTS, *self._extras()})

    def _dense(self, name: str) -> Any:
        module = self._estimator.module
        if not outputs.is_blockwise(module, name, self._solution):
            return outputs.whole_output(module, name, self._solution, self._given)
        coordinates, values = self._triplets(name)
        array = np.zeros(self._solution.x.shape)
        array[coordinates] = values
        return array

    def _known(self, name: str | None) -> str:
        names = [*self._estimator.module.OUTPUTS, "theta"]
        if name is not None and name not in [*names, "z", *self._extras()]:
            raise InputError(f"there is no output '{name}'. {suggestion(name, names)}")
        return name or names[0]

    def _is_blockwise(self, name: str) -> bool:
        module = self._estimator.module
        return name in ("theta", *module.OUTPUTS) and outputs.is_blockwise(module, name, self._solution)

    def _shape(self, name: str) -> tuple[int, ...]:
        return self._solution.x.shape if self._is_blockwise(name) else np.shape(getattr(self, name))

    def _triplets(self, name: str) -> outputs.Triplets:
        if self._is_blockwise(name):
            return outputs.sparse_output(self._estimator.module, name, self._solution, self._given)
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
        import pandas as pd

        shape = self._solution.x.shape
        if len(shape) == 1:
            raise InputError("a vector has no edges; use frame() or sparse()")
        name = next(name for name in [*self._estimator.module.OUTPUTS, "theta"] if self._shape(name) == shape)
        coordinates, values = self._triplets(name)
        chosen = np.lexsort(coordinates[::-1])
        if self._estimator.module.SIGNATURE.input.is_symmetric:
            chosen = chosen[coordinates[-2][chosen] < coordinates[-1][chosen]]
        columns = {
            column: places[chosen] if names is None else pd.Index(names, tupleize_cols=False)[places[chosen]]
            for column, places, names in zip(
                ("class", "source", "target")[-len(shape) :], coordinates, self._axes
            )
        }
        return pd.DataFrame({**columns, "weight": values[chosen]})

    def summary(self) -> dict[str, Any]:
        """What the command line prints."""
        at, shape = self.reduction.at, self._solution.x.shape
        summary: dict[str, Any] = {"estimator": self._estimator.name, **self._sampled}
        coordinates, values = self._triplets("theta")
        symmetric = self._estimator.module.SIGNATURE.input.is_symmetric
        summary |= {"p": shape[-1]} if symmetric else {"shape": list(shape)}
        summary["params"] = {name: value for name, value in self.params.items() if np.ndim(value) == 0}
        summary["reduction"] = self.reduction.kind
        if isinstance(at, Blocks) and self.reduction.kind != "none":
            sizes = at.heights if symmetric else at.heights + at.widths
            summary |= {
                "blocks": sizes[sizes > 1].tolist(),
                "singletons": len(self.labels) - int(sizes[sizes > 1].sum()),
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
        return _unpickled, (self._estimator,), vars(self)

    def __repr__(self) -> str:
        return summary_text(self.summary())


def _unpickled(estimator: Estimator) -> Fit:
    """The state that follows may name functions of the emitted module, so that is imported first."""
    store.import_text(estimator.name, estimator.source)
    return Fit.__new__(Fit)


def summary_text(summary: dict[str, Any]) -> str:
    def text(name: str, value: Any) -> str:
        if name == "blocks":
            more = f" and {len(value) - 10} more" if len(value) > 10 else ""
            return ", ".join(map(str, value[:10])) + more if value else "none"
        if name == "params":
            return ", ".join(f"{key}={number:g}" for key, number in value.items()) or "none"
        formats = {"objective": ".11g", "gap": ".2g"}
        return format(value, formats.get(name, ".8g")) if isinstance(value, float) else str(value)

    return "\n".join(f"{name:<11}{text(name, value)}" for name, value in summary.items() if name != "notes")
