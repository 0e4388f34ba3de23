"""The course of an edge: straight if it can be, and else bent round the nodes in its way."""

import numpy as np

from cse.runtime.core.arrays import Array

# Each row is the height of an arc and of an S-shaped wave, as shares of the edge's length. Gentlest first.
BENDS = np.array([(arc, wave) for arc in range(-12, 13) for wave in range(-3, 4)]) * 0.025
BENDS = BENDS[np.argsort(np.abs(BENDS) @ [1, 4], kind="stable")]


def route(places: Array, source: int, target: int, clearance: float) -> Array:
    """Points from one node to another that keep `clearance` from the others, unless those overlap."""
    points = places[:, 0] + 1j * places[:, 1]
    start, span = points[source], points[target] - points[source]
    if not span:
        return places[[source, target]]
    # From here the edge runs from 0 to 1 in the complex plane.
    others, gap = (np.delete(points, [source, target]) - start) / span, clearance / abs(span)
    others = others[(others.real > 0) & (others.real < 1) & (np.abs(others.imag) < 0.5 + gap)]
    if (np.abs(others.imag) >= gap).all():
        return places[[source, target]]
    heights = BENDS @ _shapes(others.real)
    slopes = (BENDS @ _shapes(others.real + 1e-6) - heights) / 1e-6
    overlaps = np.maximum(gap - np.abs(heights - others.imag) / np.hypot(1, slopes), 0).sum(axis=1)
    along = np.linspace(0, 1, int(np.clip(4 / gap, 24, 1000)))
    curve = along + 1j * (BENDS[overlaps.argmin()] @ _shapes(along))
    # In a crowd no bend may be clear, so the curve also skirts each node that it still meets.
    inside = np.abs(curve[1:-1] - others[:, None]) < gap
    for node, own in zip(others[inside.any(axis=1)], inside[inside.any(axis=1)]):
        first, last = np.flatnonzero(own)[[0, -1]] + 1
        entry, turn = (
            np.angle(curve[first] - node),
            np.angle((curve[last] - node) * np.conj(curve[first] - node)),
        )
        curve[first : last + 1] = node + gap * np.exp(1j * (entry + np.linspace(0, turn, last + 1 - first)))
    curve = start + span * curve
    return np.column_stack([curve.real, curve.imag])


def _shapes(along: Array) -> Array:
    arc = 4 * along * (1 - along)
    return np.array([arc, 2.6 * arc * (1 - 2 * along)])
