"""Fits with a design."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from cse.data.designs import Schema
from cse.data.naming import Names
from cse.fit import SHOWN_NAMES, Fit
from cse.results.arrays import NetworkFit
from cse.results.predictions import predicted
from cse.runtime.core.arrays import Array
from cse.runtime.core.signature import Params
from cse.runtime.inputs.designs import Moments
from cse.runtime.reductions.reduction import Deferred, Reduction, no_reduction

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from cse.request import Request
    from cse.runtime.core.problem import Problem
    from cse.runtime.core.program import CompiledProgram
    from cse.runtime.core.solution import Solution


class RegressionFit(Fit):
    """`theta` goes with the design as the program sees it, and `coefficients` with the data's own units."""

    ARRAYS = ("coefficients", "intercept")

    def __init__(self, program: CompiledProgram, request: Request, solution: Solution) -> None:
        super().__init__(program, request, solution)
        self._schema, shape = request.schema or Schema(), solution.x.shape[1:]
        intercept = np.zeros(shape) if solution.intercept is None else np.reshape(solution.intercept, shape)
        self.output.params = Params(**vars(self.output.params) | {"_intercept": intercept})

    @property
    def names(self) -> Names:
        """The names of the design's columns, if it had any."""
        return self.output.axes[0]

    @property
    def classes(self) -> Names:
        """The response's labels: those that became 0 and 1, or that of each column."""
        return self._schema.classes

    @property
    def intercept(self) -> Array | float:
        """One for each column of a matrix input, and 0 if the program has none."""
        intercept = self.output.params._intercept
        return intercept.copy() if intercept.ndim else float(intercept)

    @cached_property
    def coefficients(self) -> Array:
        return np.array(self.output.params._design.unscaled(self.theta))

    def predict(self, rows: Any, *, offset: Any = None, **parameters: Any) -> Array:
        """The mean response of new rows: the generator's slope at eta, or for a `loss`, eta itself.

        A DataFrame's columns are matched by name. `parameters` are those with a value for each row.
        """
        return predicted(self.output, self._schema, rows, offset, parameters)

    def _request_for(self, problem: Problem) -> Request:
        return replace(super()._request_for(problem), schema=self._schema)

    def _known(self, name: str | None) -> str:
        return super()._known(name or next(iter(self.outputs), "coefficients"))

    def frame(self, name: str | None = None) -> pd.DataFrame:
        """An output, or by default the coefficients if there is none, with the data's names."""
        import pandas as pd

        if name != "intercept" or name in self.outputs:
            return super().frame(name)
        names = self.output.axes[1] if len(self.output.axes) > 1 else None
        return pd.DataFrame({name: np.atleast_1d(self.intercept)}, index=names)

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw `cse.plots.coefficients`."""
        from cse.plots import coefficients

        return coefficients(self, ax, **options)

    def _sizes(self) -> dict[str, Any]:
        schema, (rows, columns) = self._schema, self.output.params._design.matrix.shape
        sizes: dict[str, Any] = {"statistic": schema.statistic} if schema.statistic else {}
        if schema.response is not None:
            sizes["response"] = ", ".join(map(str, np.atleast_1d(schema.response)[:SHOWN_NAMES]))
        if schema.classes and len(self.output.axes) == 1:
            sizes["coding"] = "{} = 0, {} = 1".format(*schema.classes)
        elif schema.classes:
            sizes["classes"] = len(schema.classes)
        return sizes | {"n": rows, "p": columns}

    def counts(self) -> dict[str, Any]:
        is_shown = self.output.program.signature.has_intercept and np.ndim(self.intercept) == 0
        return super().counts() | ({"intercept": self.intercept} if is_shown else {})

    def files(self) -> dict[str, pd.DataFrame | str]:
        names = self.ARRAYS[: 1 + self.output.program.signature.has_intercept]
        return {f"{name}.csv": self.frame(name) for name in names} | super().files()

    def path_files(self) -> dict[str, pd.DataFrame]:
        from cse.results.networks import entry_table

        coordinates, theta = self.output.triplets("theta")
        scale = self.output.params._design.scale
        values = theta if scale is None else theta / scale[coordinates[0]]
        table = entry_table(list(coordinates), self.output.axes, coefficient=values, theta=theta)
        table.columns = [*["variable", "response"][: len(coordinates)], "coefficient", "theta"]
        intercepts = self.frame("intercept").reset_index(names="response", drop=len(coordinates) == 1)
        has_intercept = self.output.program.signature.has_intercept
        return {"coefficients.csv": table} | ({"intercept.csv": intercepts} if has_intercept else {})

    def __reduce__(self) -> tuple[Any, ...]:
        """The pickle holds all that is worked out from the design, and not the design."""
        output, (blank, arguments, state) = self.output, super().__reduce__()
        solution, design = output.solution, output.params._design
        if not isinstance(solution.x, Moments):
            return blank, arguments, state
        x, own = solution.x.stored, solution.reduction
        reduction = (
            Reduction(own.kind, x, own.mask.layout, None, False)
            if isinstance(own, Deferred)
            else no_reduction(x)
        )
        parts = [
            replace(part, primal=part.nonzeros, dual=part.z, undecided=part.undecided_count)
            for part in solution.blocks
        ]
        empty = replace(design, matrix=scipy.sparse.coo_array(design.matrix.shape))
        slim = replace(
            output,
            solution=replace(solution, x=x, reduction=reduction, blocks=parts),
            params=Params(
                **vars(output.params) | {"_design": empty, output.program.signature.input.name: None}
            ),
            _built={name: output.dense(name) for name in self.outputs if not output.keeps_pattern(name)},
        )
        return blank, arguments, state | {"output": slim, "reduction": reduction}


class RegressionNetworkFit(RegressionFit, NetworkFit):
    """A symmetric theta, which links the columns."""

    plot, files, path_files = NetworkFit.plot, NetworkFit.files, NetworkFit.path_files
