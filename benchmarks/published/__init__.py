"""The gallery's estimators: seeded inputs at two sizes, and a cvxpy model of each that owes nothing to cse.

`CASES[name](full, natural)` makes a `Case`. Unless it is `natural`, its arguments are those of the same
estimator in plain form, with no design, loss or parts. `ALIASES` names those, and `PLAIN` holds them, if the
real data are beside the checkout.
"""

from pathlib import Path

from harness import DATA

from published import matrices, networks, regressions, signals  # noqa: F401
from published.case import ALIASES, CASES

GALLERY = Path(__file__).resolve().parents[2] / "examples" / "gallery"
PLAIN = DATA.parent / "design" / "literature.cse"


def gallery_name(name):
    return {alias: name for name, alias in ALIASES.items()}.get(name, name)


def load(name, *, full=False, natural=True):
    """The estimator and its case, by its name in the gallery or its alias."""
    import cse

    name = gallery_name(name)
    estimator = cse.load(GALLERY / f"{name}.cse") if natural else cse.load(PLAIN, ALIASES[name])
    return estimator, CASES[name](full, natural)
