"""What a declared set must satisfy."""

import numpy as np

from cse.compiler.extensions.random_inputs import RandomInputs, at_most, close, require


def try_set(trial: RandomInputs) -> None:
    declaration = trial.declaration

    def project(v: np.ndarray) -> np.ndarray:
        return trial.call("projection", v) if declaration.projection else v - trial.call("prox", v, 1.0)

    v, w = trial.point(), trial.point()
    p, q = project(v), project(w)
    require(close(project(p), p), "its projection P is not idempotent", v=v, Pv=p, PPv=project(p))
    angle = float(np.vdot(v - p, q)), float(np.vdot(v - p, p))
    require(
        at_most(*angle), "its projection P breaks the inequality <v - Pv, Pw - Pv> <= 0", v=v, w=w, Pv=p, Pw=q
    )
    normal = np.where(np.abs(v - p) < 1e-12 * (1 + np.abs(v).max()), 0.0, v - p)
    reach = trial.call("support", normal)
    claim = "its support function h disagrees with its projection P"
    require(
        close(reach, angle[1]),
        f"{claim}: h(v - Pv) must equal <v - Pv, Pv>",
        v=v,
        Pv=p,
        h=reach,
        product=angle[1],
    )
    require(at_most(np.vdot(w, p), trial.call("support", w)), f"{claim}: h(w) < <w, Pv>", w=w, Pv=p)
    if declaration.prox:
        step = float(trial.random.choice([0.3, 2.0]))
        found, expected = trial.call("prox", v, step), v - step * project(v / step)
        require(
            close(found, expected),
            "its prox must equal v - step * P(v / step)",
            v=v,
            step=step,
            prox=found,
            expected=expected,
        )
    if declaration.contains_zero:
        require(close(project(0 * v), 0 * v), "it does not contain 0", P0=project(0 * v))
    for group, move, (moved, expected) in trial.moves(v, p):
        found = project(moved)
        require(
            close(found, expected),
            f"it is not invariant under `{group}`: P must commute with {move}",
            v=v,
            Pv=p,
            moved_v=moved,
            P_of_it=found,
        )
    cells = _cells(trial)
    own = cells == trial.random.choice(cells.ravel())
    mixed = np.where(own, v, w)
    claim = f"its cells are not {declaration.cells}: P changes on a cell when only the others change"
    require(close(project(mixed)[own], p[own]), claim, v=v, Pv=p, w=mixed, Pw=project(mixed))


def _cells(trial: RandomInputs) -> np.ndarray:
    """A number for the cell of each entry."""
    kind, index = trial.declaration.cells, np.indices(trial.shape)
    if kind == "groups":
        return next(a for a in trial.arguments if isinstance(a, np.ndarray) and a.dtype.kind == "i")
    if trial.is_symmetric:
        index[-2:] = np.sort(index[-2:], axis=0)
    index[{"whole": slice(None), "rows": slice(1, 2), "fibres": slice(0, 1), "entries": slice(0)}[kind]] = 0
    return np.ravel_multi_index(tuple(index), trial.shape)
