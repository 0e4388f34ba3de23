"""Every set of constraints must mention every entry of `z`. Decided by enumeration.

Small sizes settle it when conditions only put indices in order. Otherwise each fit must check again.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from cse.dsl.checks.arithmetic import RELATIONS, evaluate
from cse.dsl.checks.scope import Scope
from cse.dsl.checks.trials import Grid, TrialSizes, coordinate, trials
from cse.dsl.program import (
    Call,
    Condition,
    Constrained,
    Constraint,
    Entry,
    IndexValue,
    Members,
    Minkowski,
    Node,
    Parameter,
    Position,
    SetExpr,
    Sum,
    Type,
    TypedProgram,
    Unknown,
)
from cse.dsl.traversal import children, is_entrywise, range_checks, walk
from cse.errors import SpecError

_ROW = ""  # A column that no index can name, so that a grid without indices still has a length.
_BATCH = 1 << 20  # index combinations at a time
_OPPOSITES = ({"<", ">="}, {"<=", ">"}, {"==", "!="})


def check_coverage(support: SetExpr, parameters: tuple[Parameter, ...], scope: Scope) -> None:
    space = scope.space
    sets = [node for node in walk(support) if isinstance(node, Constrained)]
    for trial in trials(support, parameters, space, scope.types) if sets else ():
        for constrained in sets:
            if (missing := unmentioned(constrained, space, trial)).any():
                in_sum = any(isinstance(node, Minkowski) for node in walk(support))
                raise _uncovered(constrained, missing, in_sum, trial, scope)


def unmentioned(constrained: Constrained, space: Type, trial: TrialSizes) -> np.ndarray:
    mentioned = np.zeros([trial.length(size) for size in space.shape], dtype=bool)
    _mark(constrained, {_ROW: np.zeros(1, dtype=int)}, False, trial, mentioned)
    if space.is_symmetric:
        mentioned = mentioned | mentioned.swapaxes(-1, -2)
    return ~mentioned


def doubtful_sets(program: TypedProgram) -> list[tuple[Constrained, Type]]:
    """Those that may leave an entry out at some sizes or parameter values, each with the type of its `z`."""
    types, doubtful = program.types, []
    for node, space in ((node, space) for support, space in program.supports for node in walk(support)):
        if isinstance(node, Constrained) and not all(map(_is_plain, node.constraints)):
            merged = [_merged(*pair) for pair in combinations(node.constraints, 2)]
            plain = replace(node, constraints=tuple(c for c in (*node.constraints, *merged) if _is_plain(c)))
            if any(unmentioned(plain, space, trial).any() for trial in trials(plain, (), space, types)):
                doubtful.append((node, space))
    return doubtful


def _is_plain(node: Node) -> bool:
    """Whether what it mentions depends on nothing but the order of the indices."""
    return not any(
        (isinstance(part, Position) and (part.offset or not part.index))
        or (isinstance(part, Condition) and {type(part.left), type(part.right)} != {IndexValue})
        for part in walk(node)
    )


def _merged(first: Constraint, second: Constraint) -> Constraint:
    """`first` without its condition, if `second` mentions the same entries wherever that fails."""

    def reads(constraint: Constraint) -> set[object]:
        nodes = list(walk(constraint))
        calls = [node for node in nodes if isinstance(node, Call) and node.function in ("diag", "trace")]
        entries = [node for node in nodes if isinstance(node, Entry) and isinstance(node.array, Unknown)]
        return {*calls, *entries, *constraint.indices, *(node for node in nodes if isinstance(node, Sum))}

    own, other = (set(a.conditions) - set(b.conditions) for a, b in ((first, second), (second, first)))
    if len(own) == len(other) == 1 and reads(first) == reads(second):
        (a,), (b,) = own, other
        if (a.left, a.right) == (b.left, b.right) and {a.operator, b.operator} in _OPPOSITES:
            return replace(first, conditions=tuple(c for c in first.conditions if c != a))
    return first


def _mark(node: Node, grid: Grid, diagonal: bool, trial: TrialSizes, mentioned: np.ndarray) -> None:
    """Record the entries of `z` under `node`. With `diagonal`, only the diagonal of `node` is read."""
    if isinstance(node, Sum | Constraint):
        for inner in _enter(node, grid, trial):
            for child in children(node):
                _mark(child, inner, False, trial, mentioned)
    elif isinstance(node, Unknown):
        mentioned |= np.eye(mentioned.shape[-1], dtype=bool) if diagonal else True
    elif isinstance(node, Entry):
        if not isinstance(node.array, Unknown):
            _mark(node.array, grid, False, trial, mentioned)
        elif len(places := [s for s in node.subscripts if isinstance(s, Position)]) == mentioned.ndim:
            mentioned[tuple(coordinate(place, grid) for place in places)] = True
        else:
            entries = _entries(node, grid, trial, mentioned.shape)
            mentioned |= (
                entries & np.eye(mentioned.shape[-1], dtype=bool) if diagonal and node.shape else entries
            )
    else:
        reads_diagonal = isinstance(node, Call) and node.function in ("diag", "trace")
        for child in children(node):
            _mark(child, grid, reads_diagonal or (diagonal and is_entrywise(node)), trial, mentioned)


def _enter(binder: Sum | Constraint, grid: Grid, trial: TrialSizes) -> Iterator[Grid]:
    """`grid` extended by the indices of `binder`, in batches, without the combinations that it skips."""
    lengths = len(grid[_ROW]), *(trial.length(index.size) for index in binder.indices)
    for start in range(0, count := math.prod(lengths), _BATCH):
        rows, *own = np.unravel_index(np.arange(start, min(start + _BATCH, count)), lengths)
        inner = {name: values[rows] for name, values in grid.items()}
        inner |= {index.name: values for index, values in zip(binder.indices, own)}
        keep = np.ones(len(rows), dtype=bool)
        for position, size in range_checks(binder):
            place = coordinate(position, inner)
            keep &= (place >= 0) & (place < trial.length(size))
        leaf = partial(trial.value, grid=inner)
        for test in binder.conditions:
            keep &= RELATIONS[test.operator](evaluate(test.left, leaf), evaluate(test.right, leaf))
        if keep.any():
            yield {name: values[keep] for name, values in inner.items()}


def _entries(entry: Entry, grid: Grid, trial: TrialSizes, shape: tuple[int, ...]) -> np.ndarray:
    """The entries that `entry` reaches. Along each axis it picks positions, groups, or the one whole axis."""
    picks, owners, counts = [], [], []
    for subscript, length in zip(entry.subscripts, shape):
        if isinstance(subscript, Position):
            pick, owner, count = coordinate(subscript, grid), np.arange(length), length
        elif isinstance(subscript, Members):
            partition = subscript.partition
            pick, owner, count = grid[subscript.index], trial.labels(partition), trial.groups(partition)
        else:
            pick, owner, count = 0, np.zeros(length, dtype=int), 1
        picks.append(pick)
        owners.append(owner)
        counts.append(count)
    picked = np.zeros(counts, dtype=bool)
    picked[tuple(picks)] = True
    return picked[np.ix_(*owners)]


def _uncovered(
    node: Constrained, missing: np.ndarray, in_sum: bool, trial: TrialSizes, scope: Scope
) -> SpecError:
    space = scope.space
    notes = ["each part of a sum of sets must mention every entry"] if in_sum else []
    entry, condition = _pattern(missing, space)
    if not entry:
        entry = f"z[{','.join(map(str, np.argwhere(missing)[0]))}]"
        values = [
            f"{size} = {trial.sizes[size]}" for size in dict.fromkeys(space.shape) if isinstance(size, str)
        ]
        values += [
            f"{name} = {cycle[0]:g}" for name, cycle in trial.choices.items() if not scope.types[name].shape
        ]
        example = (
            f"that is one of {missing.sum()} such entries" if missing.sum() > 1 else "that is the only one"
        )
        notes.insert(0, f"{example} when {', '.join(values)}" if values else example)
    cause = f"no constraint mentions `{entry}{condition}`, which would silently force `theta` to zero there"
    fix = f"Add `{entry} == 0{condition}` for no penalty, or `{entry} free{condition}` to force the zero."
    return scope.refuse(node.span, cause, fix, *notes)


def _pattern(missing: np.ndarray, space: Type) -> tuple[str, str]:
    """A family of entries that are all missing, as an entry and its condition; empty if there is none."""
    if space.kind == "vector" or space.shape[-1] != space.shape[-2]:
        return "", ""
    layer = "c," if space.kind == "stack" else ""
    diagonal = np.eye(missing.shape[-1], dtype=bool)
    if missing[..., diagonal].all():
        return f"z[{layer}i,i]", ""
    if missing[..., ~diagonal].all():
        return f"z[{layer}i,j]", " for i != j"
    return "", ""
