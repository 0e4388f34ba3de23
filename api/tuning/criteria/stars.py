"""StARS: the densest fit whose edges are stable across subsamples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from cse.errors import InputError, suggestion
from cse.runtime.core.arrays import Array
from cse.runtime.core.solution import Solution
from cse.tuning.criteria.base import Score
from cse.tuning.criteria.draws import Resampled, Stretch, walked
from cse.tuning.options import require_count, require_share
from cse.tuning.resampling import Resampler, Rows, checked_rows, edge_codes, generator
from cse.tuning.sweep import Sweep


def _edge_sets(resampler: Resampler, rows: Rows, *stretch: Any) -> Stretch:
    symmetric = resampler.program.signature.input.is_symmetric

    def measure(_: float, solution: Solution) -> Array:
        places = (part.layout.coordinates(part.nonzeros.positions) for part in solution.parts)
        return np.concatenate(
            [np.empty(0, int), *(edge_codes(each, solution.x.shape, symmetric)[0] for each in places)]
        )

    return walked(lambda _: measure, resampler, rows, *stretch)


class Stars(Resampled):
    """A score's detail is the flat position and the frequency of each edge seen."""

    options = ("subsamples", "subsample_size", "stars_threshold", "stars_scale", "seed")
    work = staticmethod(_edge_sets)
    may_lose_draws = True
    SCALES = ("pairs", "edges")

    def __init__(
        self,
        sweep: Sweep,
        values: list[float],
        executor: Any,
        subsamples: Any = 20,
        subsample_size: int | None = None,
        stars_threshold: float = 0.1,
        stars_scale: str = "pairs",
        seed: int = 0,
    ) -> None:
        resampler = Resampler.along(sweep, "StARS")
        super().__init__(sweep, values, executor, resampler, resampler.job)
        require_share("stars_threshold", stars_threshold)
        require_count("seed", seed, 0)
        if stars_scale not in self.SCALES:
            raise InputError(
                f"there is no stars_scale {stars_scale!r}. {suggestion(str(stars_scale), self.SCALES)}"
            )
        self.threshold, self.scale, sizes = stars_threshold, stars_scale, resampler.sizes
        if isinstance(subsamples, Iterable) and not isinstance(subsamples, str):
            self.draws = [[checked_rows("subsamples", rows, size) for size in sizes] for rows in subsamples]
            require_count("the number of subsamples", len(self.draws), 2)
            return
        require_count("subsamples", subsamples, 2)
        if subsample_size is not None:
            require_count("subsample_size", subsample_size, 2)
            if subsample_size >= min(sizes):
                raise InputError(
                    f"subsample_size must be below the {min(sizes)} rows, but it is {subsample_size}"
                )
        counts = [subsample_size or int(10 * math.sqrt(n) if n > 144 else 0.8 * n) for n in sizes]
        if min(counts) < 2:
            raise InputError(f"{min(sizes)} rows are too few to subsample")
        self.draws = [
            [random.choice(size, count, replace=False) for size, count in zip(sizes, counts)]
            for random in (generator(seed, draw) for draw in range(subsamples))
        ]

    def score(self, value: float) -> Score:
        edge_sets = self.next_results()
        codes, counts = np.unique(np.concatenate(edge_sets), return_counts=True)
        frequencies, (variables, pairs) = counts / len(edge_sets), self._counts
        variance, edges = float(frequencies @ (1 - frequencies)), float(frequencies.sum())
        instability = (
            4 * variance / max(pairs, 1) if self.scale == "pairs" else variance / max(edges, variables)
        )
        return Score(instability, edges, (codes, frequencies))

    @property
    def _counts(self) -> tuple[int, int]:
        """Of the variables, and of the edges that there could be."""
        shape = self.sweep.request.problem.x.shape
        variables = math.prod(shape[:-1]) if len(shape) > 1 else shape[0]
        return variables, variables * (shape[-1] - 1) // 2 if len(shape) > 1 else variables

    def crossing(self, scores: Sequence[Score]) -> int | None:
        """Where the instability first reaches the threshold. No later score can change the choice."""
        return next((place for place, each in enumerate(scores) if each.score >= self.threshold), None)

    def best(self, scores: Sequence[Score]) -> int:
        crossing = self.crossing(scores)
        return len(scores) - 1 if crossing is None else max(crossing - 1, 0)

    def stable_stretch(self, scores: Sequence[Score]) -> list[int]:
        """The first run of stable fits past the crossing. A graph is not stable for being nearly full."""

        def is_stable(place: int) -> bool:
            return scores[place].score < self.threshold and 2 * scores[place].edges <= self._counts[1]

        beyond = range(len(scores) if (crossing := self.crossing(scores)) is None else crossing, len(scores))
        return next((list(run) for stable, run in groupby(beyond, is_stable) if stable), [])

    def has_seen_enough(self, scores: Sequence[Score]) -> bool:
        """Past the crossing, the walk looks for a stable stretch down to half that level, and to its end."""
        if (crossing := self.crossing(scores)) is None:
            return False
        if stretch := self.stable_stretch(scores):
            return stretch[-1] < len(scores) - 1
        is_far = not self.sweep.ascends and 2 * self.values[: len(scores) + 1][-1] < self.values[crossing]
        return is_far or 2 * scores[-1].edges > self._counts[1]
