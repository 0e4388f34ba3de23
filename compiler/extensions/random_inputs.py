"""Random inputs for one use of a declaration."""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cse.compiler.extensions import registry
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.proofs.counterexamples import moves, show

TOLERANCE = 1e-6


class Refuted(Exception):
    """Carries the claim that failed, then the evidence."""


class Misfit(Refuted):
    """A function raised or returned the wrong shape, as it would if an argument had the wrong size."""


@dataclass(frozen=True)
class RandomInputs:
    context: ProgramContext
    declaration: Any
    shape: tuple[int, ...]
    arguments: tuple[Any, ...]
    random: np.random.Generator

    @property
    def is_symmetric(self) -> bool:
        return self.context.mirrored and len(self.shape) > 1

    def point(self) -> np.ndarray:
        """On one of several scales, so that some fall inside a set and some outside."""
        values = self.random.standard_normal(self.shape) * self.random.choice([0.1, 0.5, 1, 3, 10])
        return np.round(values + values.mT if self.is_symmetric else values, 3)

    def call(self, role: str, point: np.ndarray, *more: float) -> Any:
        function = pkgutil.resolve_name("cse.runtime.functions:resolve")(getattr(self.declaration, role))
        wanted = () if role in ("support", "value", "conjugate") else point.shape
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(function(point.copy(), *more, *self.arguments), float)
        except Exception as error:
            raise Misfit(f"its {role} fails", f"at {show(point)} it raised {error!r}") from None
        if result.shape != wanted or np.isnan(result).any() or (wanted and np.isinf(result).any()):
            expected = f"finite numbers of shape {wanted}" if wanted else "one number"
            fault = Refuted if result.shape == wanted else Misfit
            raise fault(f"its {role} must return {expected}", f"at {show(point)} it gave {show(result)}")
        if wanted and self.is_symmetric:
            require(close(result, result.mT), f"its {role} must be symmetric", point=point, result=result)
        return result if wanted else float(result)

    def moves(self, *points: np.ndarray) -> Iterator[tuple[str, str, list[np.ndarray]]]:
        """For each claimed group: its name, one of its elements in words, and the points moved by it."""
        for name in self.declaration.invariant_under:
            group = registry.GROUPS[name]
            if group.masks.get(self.context.space.kind, "nothing") != "nothing":
                for moved in zip(*(moves(self.context, group, point) for point in points)):
                    yield name, moved[0][0], [point + 0.0 for _, point in moved]


def close(first: Any, second: Any) -> bool:
    size = 1 + np.max(np.abs(np.where(np.isfinite(second), second, 0)))
    return bool(np.allclose(first, second, rtol=0, atol=TOLERANCE * size))


def at_most(first: float, second: float) -> bool:
    return first <= second or close(first, second)


def require(holds: bool, claim: str, **evidence: Any) -> None:
    if not holds:
        raise Refuted(
            claim, *(f"{name.replace('_', ' ')} = {show(value)}" for name, value in evidence.items())
        )
