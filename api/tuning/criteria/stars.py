"""StARS: the densest fit whose edges are stable across subsamples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from cse.data.weights import Copies
from cse.errors import InputError
from cse.options import require_among, require_count, require_share
from cse.runtime.core.arrays import Array
from cse.tuning.criteria.base import SEED, Option, Score, Verdict
from cse.tuning.criteria.draws import Draws, Leg, Resampled, walked
from cse.tuning.edges import edge_table
from cse.tuning.resampling import Resampler, Rows, copies_at, random_stream, resampler_along
from cse.tuning.segments import Segment
from cse.tuning.sweep import Sweep

SCALES = ("pairs", "edges")


def _edge_sets(resampler: Resampler, rows: Rows, *leg: Any) -> Leg:
    return walked(lambda sweep: partial(_edges_of, sweep), resampler, rows, *leg)


def _edges_of(sweep: Sweep, segment: Segment) -> list[Array]:
    theta, size = segment.sparse_theta, sweep.request.problem.x.shape[-1]
    sets = np.split(theta.indices.astype(int), theta.indptr[1:-1])
    return [codes[codes // size % size < codes % size] for codes in sets] if sweep.is_symmetric else sets


def _subsamples(copies: list[Copies], subsamples: Any, subsample_size: int | None, seed: int) -> list[Rows]:
    require_count("seed", seed, 0)
    sizes = [each.size for each in copies]
    if isinstance(subsamples, Iterable) and not isinstance(subsamples, str):
        given: list[Rows] = [[copies_at("subsamples", rows, each) for each in copies] for rows in subsamples]
        require_count("the number of subsamples", len(given), 2)
        return given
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
    return [
        [random.choice(size, count, replace=False) for size, count in zip(sizes, counts)]
        for random in (random_stream(seed, draw) for draw in range(subsamples))
    ]


class Stars(Resampled):
    """A score's detail is the flat position and the frequency of each edge seen."""

    name = "stars"
    options = (
        Option("subsamples", 20, int, "StARS: the number of subsamples."),
        Option("subsample_size", None, int, "StARS: the rows in each."),
        Option("stars_threshold", 0.1, float, "StARS: the instability at which to stop."),
        Option("stars_scale", "pairs", SCALES, "StARS: what the instability is relative to."),
        SEED,
    )
    may_lose_draws, extends_grid = True, False

    def __init__(
        self,
        sweep: Sweep,
        values: list[float],
        executor: Any,
        stars_threshold: float,
        stars_scale: str,
        **drawing: Any,
    ) -> None:
        resampler = resampler_along(sweep, "StARS")
        require_share("stars_threshold", stars_threshold)
        require_among("stars_scale", stars_scale, SCALES)
        draws = Draws(_edge_sets, resampler, resampler.job, _subsamples(resampler.copies, **drawing))
        super().__init__(sweep, values, executor, draws)
        self.threshold, self.scale = stars_threshold, stars_scale
        if stars_scale == "pairs":
            self.advice_if_unsettled = '. With many variables, use stars_scale="edges"'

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
        """Of the variables, and of the edges that there could be.

        Coefficients count as the pairs of a network would.
        """
        shape = self.sweep.request.problem.x.shape
        if self.sweep.program.signature.design and not self.sweep.is_symmetric:
            return math.isqrt(2 * math.prod(shape)), math.prod(shape)
        variables = math.prod(shape[:-1]) if len(shape) > 1 else shape[0]
        return variables, variables * (shape[-1] - 1) // 2 if len(shape) > 1 else variables

    def crossing(self, scores: Sequence[Score]) -> int | None:
        """Where the instability first reaches the threshold. No later score can change the choice."""
        return next((place for place, each in enumerate(scores) if each.score >= self.threshold), None)

    def best(self, scores: Sequence[Score]) -> int:
        crossing = self.crossing(scores)
        return len(scores) - 1 if crossing is None else max(crossing - 1, 0)

    def best_pair(self, lines: Sequence[Sequence[Score]]) -> tuple[int, int]:
        """The densest of the lines' own choices."""
        number = max(range(len(lines)), key=lambda k: self._merit(lines[k][self.best(lines[k])]))
        return number, self.best(lines[number])

    def is_better(self, first: Score, second: Score) -> bool:
        return self._merit(first) > self._merit(second)

    def _merit(self, score: Score) -> float:
        return score.edges if score.score < self.threshold else -score.score

    def verdict(self, scores: Sequence[Score]) -> Verdict:
        over = self.sweep.over
        chosen = f"{over}={self.values[self.best(scores)]:.6g}"
        if self.crossing(scores) is None:
            return Verdict(
                "end_of_grid",
                f"the instability never reaches {self.threshold:g}, so {chosen} is the end of the grid and "
                f"not a choice{self.advice_if_unsettled}",
            )
        if stretch := self.stable_stretch(scores):
            return Verdict(
                "crossed",
                f"StARS stops at {chosen}, before the instability reaches {self.threshold:g}, but that is a "
                f"spike: the fits are stable again from {over}={self.values[stretch[0]]:.3g} to "
                f"{self.values[stretch[-1]]:.3g}, with about {scores[stretch[-1]].edges:.0f} edges",
            )
        return Verdict("crossed")

    def details(self, scores: Sequence[Score]) -> dict[str, Any]:
        request, (codes, frequencies) = self.sweep.request, scores[self.best(scores)].detail
        table = edge_table(codes, request.problem.x.shape, request.axes, frequency=frequencies)
        return super().details(scores) | {"threshold": self.threshold, "frequencies": table}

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


CRITERION = Stars
