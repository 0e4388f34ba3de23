"""What the permutations say of the difference between two networks."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.fit import Fit, unshadowed
from cse.results.networks import Network
from cse.runtime.core.arrays import Array
from cse.store import Versioned
from cse.tuning.comparison.groups import Groups
from cse.tuning.edges import edge_table
from cse.tuning.replicates import Replicate, failures_of

if TYPE_CHECKING:
    import pandas as pd

TESTS = ("global_strength", "largest_difference")
SHOWN_EDGES = 10


class Comparison(Versioned):
    """`fits` has each group's fit by name. `draws` has the statistics of `tests` in each permutation.

    `failures` maps the number of each failed permutation to the reason.
    """

    def __init__(
        self,
        groups: Groups,
        fits: list[Fit],
        observed: Replicate,
        done: dict[int, Replicate],
        tol: float,
        stop_reason: str | None,
    ) -> None:
        import pandas as pd

        self.classes: tuple[Hashable, ...] = tuple(groups.tables)
        self.fits = dict(zip(self.classes, (fits[0], fits[-1])))
        self.sizes = [round(n) for fit in fits for n in fit.output.sample_sizes] or groups.sizes
        self.paired, self.stop_reason = groups.paired, stop_reason
        self.failures = failures_of(done)
        kept = {number: each for number, each in done.items() if each.failure is None}
        self.permutations = len(kept)
        self._shape = fits[0].output.solution.x.shape[-2:]
        codes, weights = self._side_by_side(observed)
        statistics, sizes = _statistics(weights), np.abs(weights[0] - weights[1])
        self.strengths: list[float] = np.abs(weights).sum(axis=1).tolist()
        # A gap of tol leaves an error of about its root in a weight. What is that close is a tie.
        slack = np.sqrt(tol) * np.abs(weights).max(initial=0)
        order = np.argsort(sizes, kind="stable")
        codes_in_order, least = codes[order], sizes[order] - slack
        draws, counts = np.empty((len(kept), len(TESTS))), np.zeros((2, len(codes)))
        for row, replicate in enumerate(kept.values()):
            own, drawn = self._side_by_side(replicate, codes)
            draws[row], drawn_sizes = _statistics(drawn), np.abs(drawn[0] - drawn[1])
            places = np.searchsorted(own, codes_in_order)
            # Step-down: an edge meets the largest draw among the pairs that differ no more than it does.
            rest = np.delete(drawn_sizes, places).max(initial=0)
            counts[0] += drawn_sizes[places] >= least
            counts[1] += np.maximum(np.maximum.accumulate(drawn_sizes[places]), rest) >= least
        p = np.empty_like(counts)
        counts[1] = np.maximum.accumulate(counts[1, ::-1])[::-1]
        p[:, order] = (1 + counts) / (1 + len(kept))
        overall = (1 + (draws >= statistics - slack).sum(axis=0)) / (1 + len(kept))
        self.tests = pd.DataFrame({"statistic": statistics, "p": overall}, pd.Index(TESTS, name="test"))
        self.draws = pd.DataFrame(draws, pd.Index(list(kept), name="permutation"), list(TESTS))
        columns = {f"weight_{name}": own for name, own in zip(self.classes, weights)}
        columns |= {"difference": weights[0] - weights[1], "p": p[0], "p_adjusted": p[1]}
        self._edges = edge_table(codes, self._shape, fits[0].output.axes[-2:], **columns)

    def _side_by_side(self, replicate: Replicate, also: Array | None = None) -> tuple[Array, Array]:
        """The pairs that either group joins or `also` lists, and a row of weights for each group."""
        group, own = np.divmod(replicate.codes, self._shape[0] ** 2)
        codes = np.unique(own) if also is None else np.union1d(own, also)
        weights = np.zeros((2, len(codes)))
        weights[group, np.searchsorted(codes, own)] = replicate.weights
        return codes, weights

    def edges(self) -> pd.DataFrame:
        """A row for each edge of either group: both weights, the first less the second, and p-values.

        `p_adjusted` bounds the chance of any false finding, by Westfall and Young's step-down maximum.
        """
        return self._edges.copy()

    def _networks(self) -> list[Network]:
        first, second = (fit.output.network() for fit in self.fits.values())
        return first.layers() if first.classes else [first, second]

    def summary(self) -> dict[str, Any]:
        """What the command line prints."""
        fits = [unshadowed(fit) for fit in self.fits.values()]
        groups = [
            {"group": name, "n": size}
            | {
                key: value
                for key, value in fit.params.items()
                if key in fit.output.program.levels and not np.ndim(value)
            }
            | {"edges": len(network.weights), "global_strength": strength}
            for name, size, fit, network, strength in zip(
                self.classes, self.sizes, fits, self._networks(), self.strengths
            )
        ]
        return {
            "estimator": fits[0].output.program.name,
            "groups": groups,
            "paired": self.paired,
            "permutations": self.permutations,
            "failures": len(self.failures),
            "stop_reason": self.stop_reason,
            "tests": self.tests.to_dict("index"),
        }

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw both networks on one layout and one scale, and their difference. Returns the first axes."""
        from cse import plots

        options.setdefault("titles", self.classes)
        return plots.networks(*self._networks(), ax=ax, **options)

    def __repr__(self) -> str:
        import pandas as pd

        summary, digits = self.summary(), "{:.4g}".format
        title = f"{summary['estimator']}: {self.permutations:,} permutations{' within pairs' * self.paired}"
        title += f", {len(self.failures):,} failed" * bool(self.failures)
        title += f", stopped by {self.stop_reason}" * bool(self.stop_reason)
        edges = self._edges.loc[self._edges["difference"].abs().nlargest(SHOWN_EDGES).index]
        tables = [pd.DataFrame(summary["groups"]), self.tests.reset_index(), *[edges] * bool(len(edges))]
        return "\n\n".join([title, *(each.to_string(index=False, float_format=digits) for each in tables)])


def _statistics(weights: Array) -> Array:
    """Those of `TESTS`, from a row of weights for each group."""
    strengths = np.abs(weights).sum(axis=1)
    return np.array([abs(strengths[0] - strengths[1]), np.abs(weights[0] - weights[1]).max(initial=0)])
