"""Every set of constraints must mention every entry of `z`. Decided by enumeration at small sizes."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from cse.dsl.checks.arithmetic import RELATIONS, evaluate, is_entrywise
from cse.dsl.checks.scope import Scope
from cse.dsl.checks.trials import Grid, Trial, coordinate, trials
from cse.dsl.program import (
    Call,
    Constrained,
    Constraint,
    Entry,
    Members,
    Minkowski,
    Node,
    Parameter,
    Position,
    Set,
    Sum,
    Type,
    Unknown,
    children,
    walk,
)
from cse.errors import SpecError

_ROW = ""  # A column that no index can name, so that a grid without indices still has a length.


def check_coverage(support: Set, parameters: tuple[Parameter, ...], scope: Scope) -> None:
    space = scope.input.space
    sets = [node for node in walk(support) if isinstance(node, Constrained)]
    for trial in trials(support, parameters, space, scope.types) if sets else ():
        for constrained in sets:
            mentioned = np.zeros([trial.length(size) for size in space.shape], dtype=bool)
            _mark(constrained, {_ROW: np.zeros(1, dtype=int)}, False, trial, mentioned)
            if space.kind in ("symmetric", "stack"):
                mentioned = mentioned | mentioned.swapaxes(-1, -2)
            if not mentioned.all():
                in_sum = any(isinstance(node, Minkowski) for node in walk(support))
                raise _uncovered(constrained, ~mentioned, in_sum, trial, scope)


def _mark(node: Node, grid: Grid, diagonal: bool, trial: Trial, mentioned: np.ndarray) -> None:
    """Record the entries of `z` under `node`. With `diagonal`, only the diagonal of `node` is read."""
    if isinstance(node, Sum | Constraint):
        grid = _enter(node, grid, trial)
        if not len(grid[_ROW]):
            return
    if isinstance(node, Unknown):
        mentioned |= np.eye(mentioned.shape[-1], dtype=bool) if diagonal else True
    elif isinstance(node, Entry):
        if isinstance(node.array, Unknown):
            entries = _entries(node, grid, trial, mentioned.shape)
            mentioned |= (
                entries & np.eye(mentioned.shape[-1], dtype=bool) if diagonal and node.shape else entries
            )
    else:
        reads_diagonal = isinstance(node, Call) and node.function in ("diag", "trace")
        for child in children(node):
            _mark(child, grid, reads_diagonal or (diagonal and is_entrywise(node)), trial, mentioned)


def _enter(binder: Sum | Constraint, grid: Grid, trial: Trial) -> Grid:
    """Extend `grid` by the indices of `binder`, and drop the combinations that it skips."""
    for index in binder.indices:
        length, rows = trial.length(index.size), len(grid[_ROW])
        grid = {name: np.repeat(values, length) for name, values in grid.items()}
        grid[index.name] = np.tile(np.arange(length), rows)
    keep = np.ones(len(grid[_ROW]), dtype=bool)
    for entry in _own_entries(binder):
        for subscript, size in zip(entry.subscripts, entry.array.shape):
            if isinstance(subscript, Position):
                place = coordinate(subscript, grid)
                keep &= (place >= 0) & (place < trial.length(size))
    leaf = partial(trial.value, grid=grid)
    for condition in binder.conditions:
        keep &= RELATIONS[condition.operator](evaluate(condition.left, leaf), evaluate(condition.right, leaf))
    return {name: values[keep] for name, values in grid.items()}


def _own_entries(node: Node) -> Iterator[Entry]:
    for child in children(node):
        if isinstance(child, Entry):
            yield child
        elif not isinstance(child, Sum):
            yield from _own_entries(child)


def _entries(entry: Entry, grid: Grid, trial: Trial, shape: tuple[int, ...]) -> np.ndarray:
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


def _uncovered(node: Constrained, missing: np.ndarray, in_sum: bool, trial: Trial, scope: Scope) -> SpecError:
    space = scope.input.space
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
