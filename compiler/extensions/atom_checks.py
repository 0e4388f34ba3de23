"""What a declared atom must satisfy."""

import numpy as np

from cse.compiler.extensions.random_inputs import RandomInputs, at_most, close, require


def try_atom(trial: RandomInputs) -> None:
    declaration = trial.declaration

    def value(theta: np.ndarray) -> float:
        return trial.call("value", theta)

    # Points that come from the prox lie in the domain, and come with a subgradient.
    v, step = trial.point(), float(trial.random.choice([0.3, 1.0, 2.0]))
    a, b = (trial.call("prox", point, step) if declaration.prox else point for point in (v, trial.point()))
    require(
        np.isfinite(value(a)), "its value must be finite at its prox, and everywhere if it has none", theta=a
    )
    middle = value((a + b) / 2)
    require(
        at_most(middle, (value(a) + value(b)) / 2),
        "it is not convex",
        a=a,
        b=b,
        values=[value(a), value(b)],
        at_midpoint=middle,
    )
    slopes = {"prox": (v - a) / step} if declaration.prox else {}
    slopes |= {"gradient": trial.call("gradient", a)} if declaration.gradient else {}
    for role, slope in slopes.items():
        for other in (b, a + 0.02 * (b - a), a - 0.02 * (b - a)):
            tangent = value(a) + float(np.vdot(slope, other - a))
            claim = f"its {role} gives a slope whose tangent lies above its value"
            require(
                at_most(tangent, value(other)),
                claim,
                theta=a,
                slope=slope,
                at=other,
                tangent=tangent,
                value=value(other),
            )
        if declaration.conjugate:
            found, expected = trial.call("conjugate", slope), float(np.vdot(slope, a)) - value(a)
            claim = "its conjugate at a subgradient y must equal <y, theta> - value"
            on_edge = found == np.inf and np.isfinite(trial.call("conjugate", slope * (1 - 1e-9)))
            require(
                on_edge or close(found, expected), claim, theta=a, y=slope, conjugate=found, expected=expected
            )
    for group, move, (moved,) in trial.moves(a):
        claim = f"it is not invariant under `{group}`: {move} changes it"
        require(close(value(moved), value(a)), claim, theta=a, before=value(a), after=value(moved))
    if declaration.separable:
        require(not any(map(np.ndim, trial.arguments)), "a separable atom takes only numbers as arguments")
        half = len(a) // 2
        split = a.copy()
        split[:half, half:] = split[half:, :half] = 0
        parts = [value(split[:half, :half]), value(split[half:, half:])]
        require(
            close(value(split), sum(parts)),
            "it does not add over blocks",
            theta=split,
            value=value(split),
            blocks=parts,
        )
