"""What changes along a parameter."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from cse.errors import InputError
from cse.fit import unshadowed
from cse.options import require_count
from cse.plots.canvas import axes, label_curves, legend, name_ticks, shortened
from cse.plots.matrices import heatmap
from cse.plots.tables import trends
from cse.results.networks import edge_name
from cse.runtime.core.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from cse.fit import Fit
    from cse.results.arrays import NetworkSequenceFit
    from cse.results.tables import CompletionFit
    from cse.tuning.paths import Path

MOST_CURVES, NAMED_CURVES = 500, 8


def path(path: Path, ax: Axes | None = None) -> Axes:
    """A curve for each edge, or each entry of a vector. The largest few are coloured and named.

    A completed table has a curve for each singular value, and trends are drawn over their data.
    """
    if path.program.result == "trend":
        return trends(path, ax)
    order = np.argsort(path.values)
    values, fits = np.asarray(path.values)[order], [path[k] for k in order]
    output, names, positions, weights = zip(*map(_entries, fits))
    entries, places = np.unique(np.concatenate(positions), return_inverse=True)
    peaks = np.zeros(len(entries))
    np.maximum.at(peaks, places, np.abs(np.concatenate(weights)))
    shown = entries[np.argsort(-peaks, kind="stable")[:MOST_CURVES]]
    curves = np.zeros((len(fits), len(shown)))
    for row, own, sizes in zip(curves, positions, weights):
        _, here, there = np.intersect1d(shown, own, assume_unique=True, return_indices=True)
        row[here] = sizes[there]

    ax, marker = axes(ax), "." if len(fits) <= 12 else None
    ax.axhline(0, color="0.3", linewidth=0.6)
    ax.plot(values, curves[:, NAMED_CURVES:], color="0.65", linewidth=0.6, alpha=0.7)
    lines = ax.plot(values, curves[:, :NAMED_CURVES], linewidth=1.5, marker=marker)
    coordinates = zip(*np.unravel_index(shown[:NAMED_CURVES], tuple(map(len, names[0]))))
    texts = [
        edge_name(*(shortened(axis[k], 22) for axis, k in zip(names[0], entry))) for entry in coordinates
    ]
    legend(ax, list(zip(lines, texts)), loc="center left", bbox_to_anchor=(1, 0.5))
    label_curves(ax, path.over, values, output[0])
    if len(shown) < len(entries):
        ax.set_title(f"the largest {len(shown):,} of {len(entries):,}", fontsize=10)
    return ax


def _entries(fit: Fit) -> tuple[str, list[Any], Array, Array]:
    """The output's name, the names along its axes, and the flat positions and values of its nonzeros."""
    shape = fit.output.solution.x.shape
    if fit.output.program.result == "completion":
        own = cast("CompletionFit", unshadowed(fit))
        return "singular value", [range(1, min(shape) + 1)], np.arange(own.rank), own.singular_values
    names: list[Any] = [axis or range(size) for axis, size in zip(fit.output.axes, shape)]
    if len(shape) == 1:
        (positions,), values = fit.output.triplets("theta")
        return "theta", names, positions, values
    network = fit.output.network()
    positions = np.ravel_multi_index(network.coordinates, shape)
    return network.output.replace("_", " "), names, positions, network.weights


def changes(fit: Fit, ax: Axes | None = None, *, most: int = 30) -> Axes:
    """A row for each of the `most` edges that move furthest along a stack, under a bar for each step."""
    require_count("most", most, 1)
    if fit.output.program.result != "network" or not fit.output.program.signature.input.ordered_from:
        raise InputError("this fit has no classes in order, so nothing changes along it")
    network = fit.output.network()
    deviations = cast("NetworkSequenceFit", unshadowed(fit)).deviations()["deviation"].to_numpy()
    pairs, rows = np.unique(np.column_stack(network.ends), axis=0, return_inverse=True)
    weights = np.zeros((len(pairs), len(network.classes)))
    weights[rows.ravel(), network.coordinates[0]] = network.weights
    shown = np.argsort(-np.ptp(weights, axis=1), kind="stable")[:most]
    shown = shown[np.argsort(weights[shown].argmax(axis=1), kind="stable")]
    ax = heatmap(weights[shown] if len(shown) else np.zeros((1, weights.shape[1])), ax=ax)
    ax.set_aspect("auto")
    name_ticks(ax.yaxis, [edge_name(*(network.nodes[k] for k in pair)) for pair in pairs[shown]])
    name_ticks(ax.xaxis, network.classes, rotation=90)
    ax.set_xlabel(
        f"{network.output.replace('_', ' ')}: {len(shown):,} of {len(pairs):,} edges", parse_math=False
    )
    above = ax.inset_axes((0, 1.02, 1, 0.2), sharex=ax)
    above.bar(np.arange(len(deviations)) + 0.5, deviations, 0.6, color="0.4")
    above.set(ylabel="deviation", xlim=(-0.5, weights.shape[1] - 0.5))
    above.tick_params(labelbottom=False, bottom=False, labelsize=8)
    above.spines[["top", "right"]].set_visible(False)
    return ax
