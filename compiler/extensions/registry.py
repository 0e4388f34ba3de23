"""Groups, atoms and sets, by name. Built-in and outside declarations come in through `register`."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from cse.dsl.diagnostics import Source
from cse.dsl.program import Call, Node, TypedProgram, Vocabulary
from cse.dsl.traversal import walk
from cse.errors import SpecError, suggestion

SPACES = ("vector", "symmetric", "matrix", "stack")
CELL_SPACES = {
    "whole": SPACES,
    "entries": SPACES,
    "groups": ("vector",),
    "rows": ("matrix",),
    "fibres": ("stack",),
}
# A function, or its address as "module:function".
Kernel = Callable[..., Any] | str
# The projections that a group's averages include.
Masks = Literal["entries", "blocks", "rows and columns", "means", "nothing"]


@dataclass(frozen=True)
class Group:
    """`masks` says which projections average, for each space that the group acts on.

    `within` names, for each space, the larger groups whose invariants are invariant under this one.
    """

    name: str
    action: str
    masks: Mapping[str, Masks]
    within: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    rotates: bool = False


@dataclass(frozen=True)
class Atom:
    """A convex scalar function for generators. Its functions take theta, then the atom's arguments."""

    name: str
    value: Kernel | None = None
    prox: Kernel | None = None
    gradient: Kernel | None = None
    conjugate: Kernel | None = None
    arguments: int = 0
    spaces: tuple[str, ...] = SPACES
    invariant_under: tuple[str, ...] = ()
    separable: bool = False
    cvxpy: Kernel | None = None
    # In place of the functions: a runtime `Generator` class, built from a layout and the arguments.
    kernel: str | None = None
    # Why the group's projections never raise the atom, where it has arguments that break invariance.
    monotone_because: str | None = None
    is_likelihood: bool = False
    # The kind of fit that a program with this atom gives, if it has one of its own.
    result: str | None = None
    # A solver for the atom alone with a product of intervals: its name, its method and its kernel.
    solver: tuple[str, str, str] | None = None


@dataclass(frozen=True)
class Set:
    """A closed convex set. Its functions take an array of the input's shape, then the set's arguments."""

    name: str
    support: Kernel | None = None
    projection: Kernel | None = None
    prox: Kernel | None = None
    arguments: int = 0
    spaces: tuple[str, ...] = ("vector",)
    cells: Literal["whole", "entries", "groups", "rows", "fibres"] = "whole"
    invariant_under: tuple[str, ...] = ()
    contains_zero: bool = False
    cvxpy: Kernel | None = None


GROUPS: dict[str, Group] = {}
ATOMS: dict[str, Atom] = {}
SETS: dict[str, Set] = {}


def register(declaration: Group | Atom | Set) -> None:
    tables: dict[type, dict[str, Any]] = {Group: GROUPS, Atom: ATOMS, Set: SETS}
    for table in tables.values():
        table.pop(declaration.name, None)
    tables[type(declaration)][declaration.name] = declaration


def validated(declaration: Group | Atom | Set) -> Group | Atom | Set:
    """An outside declaration, if it is complete and its words are known."""

    def require_among(given: Any, known: Collection[str], what: str) -> None:
        for word in [given] if isinstance(given, str) else given:
            if word not in known:
                raise SpecError(
                    f"'{declaration.name}' names the unknown {what} '{word}'. {suggestion(str(word), known)}"
                )

    if isinstance(declaration, Group):
        require_among(declaration.masks, SPACES, "space")
        return _containing_a_known_group(declaration)
    require_among(declaration.spaces, SPACES, "space")
    require_among(declaration.invariant_under, GROUPS, "group")
    if isinstance(declaration, Set):
        require_among(declaration.cells, CELL_SPACES, "kind of cell")
        require_among(
            declaration.spaces, CELL_SPACES[declaration.cells], f"space for cells of {declaration.cells},"
        )
        missing = None if declaration.projection or declaration.prox else "a projection or a prox"
        missing = missing if declaration.support else "a support function"
    else:
        missing = (
            None
            if declaration.value and (declaration.prox or declaration.gradient)
            else "a value, and a prox or a gradient"
        )
        if declaration.separable and declaration.spaces not in ("symmetric", ("symmetric",)):
            missing = 'spaces=("symmetric",) to be separable over blocks'
    if missing:
        raise SpecError(f"'{declaration.name}' needs {missing}")
    spaces, groups = (
        (w,) if isinstance(w, str) else tuple(w) for w in (declaration.spaces, declaration.invariant_under)
    )
    return replace(declaration, spaces=spaces, invariant_under=groups)


def _containing_a_known_group(group: Group) -> Group:
    """A group's projections are those of the known group that it contains, and proofs use only that one."""
    within = {}
    for space, masks in group.masks.items():
        offering = [
            known for known in GROUPS.values() if known.masks.get(space) == masks and not known.rotates
        ]
        if not offering:
            possible = {known.masks[space] for known in GROUPS.values() if space in known.masks}
            raise SpecError(
                f"'{group.name}': no averages on a {space} give '{masks}'. {suggestion(masks, possible)}"
            )
        within[space] = (offering[0].name, *offering[0].within.get(space, ()))
    used = " or ".join(dict.fromkeys(f"`{names[0]}`" for names in within.values()))
    action = f"{group.action} (declared, not proved; what follows is proved for its part {used})"
    return replace(group, action=action, within=within, rotates=False)


def program_of(name: str, sources: Iterable[Source | tuple[Any, ...]]) -> TypedProgram:
    """Read a compiled program again. An emitted module holds each source as a tuple of its fields."""
    from cse.dsl.loader import reread

    return reread(tuple(s if isinstance(s, Source) else Source(*s) for s in sources), vocabulary())[name]


def vocabulary() -> Vocabulary:
    """The names that programs may use. Atoms with a runtime class are part of the language itself."""
    return Vocabulary(
        {name: tuple(group.masks) for name, group in GROUPS.items()},
        {name: declared.arguments for name, declared in SETS.items()},
        {name: atom.arguments + 1 for name, atom in ATOMS.items() if not atom.kernel},
    )


def atom_calls(node: Node) -> list[Call]:
    return [part for part in walk(node) if isinstance(part, Call) and part.function in ATOMS]


def implied(group: Group, space: str, claims: tuple[str, ...]) -> bool:
    """Whether invariance under the groups in `claims` gives invariance under `group`."""
    return bool({group.name, *group.within.get(space, ())} & set(claims))


register(Group("none", "does nothing", dict.fromkeys(SPACES, "nothing")))
register(
    Group(
        "signs",
        "flips the sign of any entries",
        dict.fromkeys(SPACES, "entries"),
        {"vector": ("orthogonal",)},
    )
)
register(
    Group(
        "switching",
        "flips the sign of any variables (theta -> D theta D)",
        {"symmetric": "blocks", "stack": "blocks"},
        dict.fromkeys(("symmetric", "stack"), ("signs", "orthogonal")),
    )
)
register(
    Group(
        "row_column_signs",
        "flips the sign of any rows and columns (theta -> D1 theta D2)",
        {"matrix": "rows and columns"},
        {"matrix": ("signs", "orthogonal")},
    )
)
register(
    Group(
        "orthogonal",
        "rotates theta",
        {"vector": "entries", "symmetric": "blocks", "stack": "blocks", "matrix": "rows and columns"},
        rotates=True,
    )
)
register(
    Group(
        "permutations",
        "reorders the entries of a vector or the rows of a matrix",
        {"vector": "means", "matrix": "means"},
        dict.fromkeys(("vector", "matrix"), ("orthogonal",)),
    )
)
register(
    Atom(
        "ising",
        value="cse.runtime.solvers.ising.model:log_partition",
        kernel="cse.runtime.solvers.ising.model:Ising",
        spaces=("symmetric",),
        invariant_under=("switching",),
        separable=True,
        monotone_because="for fixed means it is not invariant, but zeroing entries between blocks "
        "never raises it, since the best distribution for a block-diagonal theta is a product",
        is_likelihood=True,
        result="ising",
        solver=(
            "enumeration",
            "proximal Newton on the exact moments of each block",
            "cse.runtime.solvers.ising.newton:start",
        ),
    )
)
