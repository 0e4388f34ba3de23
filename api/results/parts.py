"""Fits of a matrix that is a sum of parts."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from cse.fit import Panel
from cse.options import require_among
from cse.results.arrays import MatrixFit, NetworkFit
from cse.runtime.core.arrays import SLACK, Array
from cse.runtime.core.parts import hubs
from cse.runtime.linear.factors import svd

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class PartsFit(MatrixFit):
    """`rank` and the vectors are those of the parts of low rank, added up."""

    ARRAYS: ClassVar[tuple[str, ...]] = ("rank", "singular_values", "left_vectors", "right_vectors")

    @cached_property
    def _factors(self) -> tuple[Array, Array, Array]:
        output = self.output
        low = (
            output.solution.summand(name) for name, form in output.program.parts.items() if form.is_low_rank
        )
        left, values, right = svd(sum(low, np.zeros(output.solution.x.shape)))
        rank = int(np.sum(values > SLACK * values[0]))
        signs = np.sign(right[np.arange(rank), np.abs(right[:rank]).argmax(axis=1)])
        return left[:, :rank] * signs, values[:rank], right[:rank].T * signs

    @property
    def rank(self) -> int:
        return len(self.singular_values)

    @property
    def singular_values(self) -> Array:
        return self._factors[1]

    @property
    def left_vectors(self) -> Array:
        return self._factors[0]

    @property
    def right_vectors(self) -> Array:
        return self._factors[2]

    def counts(self) -> dict[str, int]:
        has_rank = any(form.is_low_rank for form in self.output.program.parts.values())
        return super().counts() | ({"rank": self.rank} if has_rank else {})

    def plot(self, ax: Axes | None = None, part: str | None = None, **options: Any) -> Axes:
        """Draw `cse.plots.heatmap` of a part. With no `ax` or `part`, draw all of them side by side."""
        from cse.plots import heatmap
        from cse.plots.canvas import several_axes

        names = list(self.output.program.parts)
        if ax is None and part is None:
            panels = [
                PartsFit.plot(self, *pair, **options) for pair in zip(several_axes(None, len(names)), names)
            ]
            return panels[0]
        require_among("part", part := part or names[0], names)
        sizes = np.abs(self.output.dense(part))
        options.setdefault("limit", np.quantile(sizes, 0.995))  # a few gross values would wash out the rest
        ax = heatmap(self.frame(part) if any(self.output.axes) else self.output.dense(part), ax=ax, **options)
        ax.set_title(part.replace("_", " "), fontsize=10, parse_math=False)
        if not self.output.program.signature.space.is_symmetric:
            ax.set_aspect("auto")
        return ax

    def panels(self, picture: str, order: Callable[[], Array | None]) -> list[Panel]:
        if picture == "network":
            return super().panels(picture, order)
        return [partial(self.plot, part=name) for name in self.output.program.parts]


class NetworkPartsFit(PartsFit, NetworkFit):
    ARRAYS = (*PartsFit.ARRAYS, "loadings", "is_hub")

    @property
    def loadings(self) -> Array:
        """A column for each hidden variable. Times its transpose, it is a semidefinite part of low rank."""
        return self.right_vectors * np.sqrt(self.singular_values)

    @cached_property
    def is_hub(self) -> Array:
        """For each variable, whether a part that is penalised by columns, or by rows, has its own."""
        forms = self.output.program.parts
        return np.any([hubs(form, self.output.solution, name) for name, form in forms.items()], axis=0)

    def counts(self) -> dict[str, int]:
        has_hubs = any(form.hub_axis is not None for form in self.output.program.parts.values())
        return super().counts() | ({"hubs": int(self.is_hub.sum())} if has_hubs else {})

    def plot(self, ax: Axes | None = None, part: str | None = None, **options: Any) -> Axes:
        """Draw `cse.plots.network`, with any hubs marked, or `cse.plots.heatmap` of a part."""
        if part is not None:
            return super().plot(ax, part, **options)
        if self.is_hub.any():
            options.setdefault("groups", ["hub" if is_hub else "other" for is_hub in self.is_hub])
        return NetworkFit.plot(self, ax, **options)

    def panels(self, picture: str, order: Callable[[], Array | None]) -> list[Panel]:
        dense = [name for name, form in self.output.program.parts.items() if form.is_low_rank]
        if picture == "network":
            return [self.plot]
        return [*NetworkFit.panels(self, picture, order), *(partial(self.plot, part=name) for name in dense)]
