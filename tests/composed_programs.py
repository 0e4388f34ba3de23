"""Well-posed programs composed from linear maps, functions, constraints, sets and parts.

Each ingredient is also written by hand in cvxpy, so the reference shares nothing with cse.
`python tests/composed_programs.py FIRST STOP` runs those seeds, and prints faults and counts.
"""

import random
import re
import sys
import warnings
from collections import Counter
from contextlib import suppress

import cvxpy as cp
import numpy as np

import cse

N, D, M, ROWS, R = 4, 3, 3, 12, 2
LAM, MU = 0.2, 0.35
SPACES = {
    "vector": ("vector(n)", (N,)),
    "matrix": ("matrix(n, d)", (N, D)),
    "symmetric": ("symmetric(n)", (N, N)),
    "stack": ("stack(m, symmetric(n))", (M * N, N)),  # in cvxpy the classes lie one above the other
}
_random = np.random.default_rng(0)
A, Q, B = (_random.normal(size=shape) / 2 for shape in ((R, N), (N, N), (D, D)))
S = np.cov(_random.normal(size=(N, 3)))  # singular
ARRAYS = {
    "A": ("matrix(r, n)", A),
    "Q": ("matrix(n, n)", Q),
    "B": ("matrix(d, d)", B),
    "S": ("symmetric(n)", S),
    "F": ("matrix(n - 1, n)", np.diff(np.eye(N), axis=0)),
    "wn": ("vector(n)", np.linspace(2, 0.5, N)),
    "wm": ("vector(n * d)", np.linspace(2, 0.5, N * D)),
    "ws": ("vector(n * (n - 1) / 2)", np.linspace(2, 0.5, N * (N - 1) // 2)),
}
OFF = 1 - np.eye(N)


def flat(value):
    return cp.vec(value, order="C")


def l1(value):
    return cp.sum(cp.abs(value))


def length(value):
    return cp.norm(flat(value))


def hypot(*sides):
    return cp.sum(cp.norm(cp.vstack(list(map(flat, sides))), axis=0))


def layers(t):
    return [t[start : start + N] for start in range(0, t.shape[0], N)]


def off_diagonal(t):
    return cp.multiply(np.tile(OFF, (t.shape[0] // N, 1)), t)


def slope(entries, name):
    return cp.dotsort(cp.abs(flat(entries)), ARRAYS[name][1])


def ends(matrix):
    return cp.lambda_max((matrix + matrix.T) / 2)


# Whole arrays that are linear in theta, written `$`.
PRODUCTS = [
    ("A @ $", lambda t: A @ t),
    ("F @ $", lambda t: t[1:] - t[:-1]),
    ("transpose(Q) @ $ + $", lambda t: Q.T @ t + t),
]
ARRAY_MAPS = {
    "vector": [*PRODUCTS, ("$", lambda t: t)],
    "matrix": [
        *PRODUCTS,
        ("$ @ B", lambda t: t @ B),
        ("Q @ $ + $ @ transpose(B)", lambda t: Q @ t + t @ B.T),
        ("transpose($) @ transpose(A)", lambda t: (A @ t).T),
        ("$[:,0] - $[:,1]", lambda t: t[:, 0] - t[:, 1]),
    ],
    "symmetric": [
        *PRODUCTS,
        ("Q @ $ + $ @ transpose(Q)", lambda t: Q @ t + t @ Q.T),
        ("A @ $ @ transpose(A)", lambda t: A @ t @ A.T),
        ("diag($)", cp.diag),
        ("$ @ wn", lambda t: t @ ARRAYS["wn"][1]),
    ],
    "stack": [
        ("$[0,:,:] - $[1,:,:]", lambda t: t[:N] - t[N : 2 * N]),
        ("A @ $[2,:,:]", lambda t: A @ t[2 * N :]),
    ],
}
# The same with indices, which only a sum or a constraint can take.
INDEXED_MAPS = {
    "vector": [
        ("$[i+1] - $[i]", cp.diff),
        ("$[i-1] - 2 * $[i] + $[i+1]", lambda t: cp.diff(t, 2)),
        ("(Q @ $)[i+1] - $[i]", lambda t: (Q @ t)[1:] - t[:-1]),
    ],
    "matrix": [
        ("$[i,j+1] - $[i,j]", lambda t: t[:, 1:] - t[:, :-1]),
        ("(A @ $)[k,j]", lambda t: A @ t),
        ("wn[i] * sum($[i,:])", lambda t: cp.multiply(ARRAYS["wn"][1], cp.sum(t, axis=1))),
    ],
    "symmetric": [("$[i,j]", lambda t: t), ("$[i+1,j] - $[i,j]", lambda t: t[1:] - t[:-1])],
    "stack": [("$[c,i,j]", lambda t: t), ("$[c+1,i,j] - $[c,i,j]", lambda t: t[N:] - t[:-N])],
}
# Functions of `%`, which stands for a map.
FORMULAS = [
    ("sum((%)^2) / 2", lambda u: cp.sum_squares(u) / 2),
    ("sum(cosh(%)) / 4", lambda u: cp.sum(cp.exp(u) + cp.exp(-u)) / 8),
    ("sum(log(1 + exp(%)))", lambda u: cp.sum(cp.logistic(u))),
    ("sum(huber(% - 0.3, 0.5))", lambda u: cp.sum(cp.huber(u - 0.3, 0.5)) / 2),
    ("sum(hypot(%, 0.5))", lambda u: hypot(u, np.full(u.shape, 0.5))),
    ("sum((%)^4)", lambda u: cp.sum(u**4)),
    ("sum(max(0, 0.2 - (%)))", lambda u: cp.sum(cp.pos(0.2 - u))),
    ("sum(max(%, 0)^2)", lambda u: cp.sum_squares(cp.pos(u))),
]
ENTRY_NORMS = [
    ("sum(abs(%))", l1),
    ("sum(max(%, 0))", lambda u: cp.sum(cp.pos(u))),
    ("sqrt(sum((%)^2))", length),
]
ARRAY_NORMS = [("norm(%)", length), ("norm(%, inf)", lambda u: cp.max(cp.abs(u))), ("norm(%, 1)", l1)]
ARRAY_FORMULAS = [
    ("sum_squares(%)", cp.sum_squares),
    ("logsumexp(%)", cp.log_sum_exp),
    ("norm(% - 0.3)", lambda u: length(u - 0.3)),
]
VARIATION = (
    "sum(hypot($[i+1,j] - $[i,j], $[i,j+1] - $[i,j]))",
    lambda t: hypot(t[1:, :-1] - t[:-1, :-1], t[:-1, 1:] - t[:-1, :-1]),
)
PENALTIES = {
    "vector": [
        ("sum(sqrt($[i]^2 + $[i+1]^2))", lambda t: hypot(t[1:], t[:-1])),
        ("hypot(norm(A @ $), $[0])", lambda t: length(cp.hstack([A @ t, t[:1]]))),
    ],
    "matrix": [
        VARIATION,
        ("sum(sv(A @ $))", lambda t: cp.normNuc(A @ t)),
        ("sum(norm((F @ $)[k,:]))", lambda t: cp.sum(cp.norm(t[1:] - t[:-1], axis=1))),
        ("sum(norm($[:,j+1] - $[:,j]))", lambda t: cp.sum(cp.norm(t[:, 1:] - t[:, :-1], axis=0))),
    ],
    "symmetric": [
        VARIATION,
        ("sum(norm($[:,j]))", lambda t: cp.sum(cp.norm(t, axis=0))),
        ("max(eig(Q @ $ + $ @ transpose(Q)))", lambda t: ends(Q @ t + t @ Q.T)),
    ],
    "stack": [
        ("sum(norm($[c+1,:,:] - $[c,:,:]))", lambda t: sum(map(length, layers(t[N:] - t[:-N])))),
        ("sum(norm($[:,i,j]) for i != j)", lambda t: hypot(*layers(off_diagonal(t)))),
        ("sum(norm($[c+1,:,j] - $[c,:,j]))", lambda t: cp.sum(cp.norm(t[N:] - t[:-N], axis=1))),
    ],
}
QUADRATIC = (
    "quad_form($, S)",
    lambda t: cp.sum_squares(np.linalg.eigh(S)[1].T[-2:] * np.linalg.eigvalsh(S)[-2:, None] ** 0.5 @ t),
)
# Sets with their penalties.
ANY_SPACE = [
    ("{ abs(z) <= lam }", lambda t: LAM * l1(t)),
    ("{ norm(z) <= mu }", lambda t: MU * length(t)),
    ("{ -lam <= z <= mu }", lambda t: cp.sum(MU * cp.pos(t) + LAM * cp.neg(t))),
]
SETS = {
    "vector": [("slope(lam * wn)", lambda t: LAM * slope(t, "wn"))],
    "matrix": [
        ("lam * slope(wm)", lambda t: LAM * slope(t, "wm")),
        ("{ sv(z) <= 2 * mu }", lambda t: 2 * MU * cp.normNuc(t)),
        ("{ norm(z[i,:]) <= mu }", lambda t: MU * cp.sum(cp.norm(t, axis=1))),
    ],
    "symmetric": [
        ("slope(lam * ws)", lambda t: 2 * LAM * slope(t[np.triu_indices(N, 1)], "ws")),
        ("{ abs(z[i,j]) <= lam for i != j, z[i,i] == 0 }", lambda t: LAM * l1(off_diagonal(t))),
        ("{ abs(eig(z)) <= mu }", lambda t: MU * cp.normNuc(t)),
    ],
    "stack": [("{ abs(z[c,i,j]) <= lam for i != j, z[c,i,i] == 0 }", lambda t: LAM * l1(off_diagonal(t)))],
}
LOSSES = [
    ("sum_squares(y - eta) / 2", lambda r: cp.sum_squares(r) / 2),
    ("sum(huber(y - eta, 0.5))", lambda r: cp.sum(cp.huber(r, 0.5)) / 2),
    ("sum(max(0.3 * (y - eta), -0.7 * (y - eta)))", lambda r: cp.sum(cp.maximum(0.3 * r, -0.7 * r))),
    ("sqrt(sum_squares(y - eta))", length),
    ("sum(hypot(y - eta, 1))", lambda r: hypot(r, np.ones(r.shape))),
]


def variable(kind):
    if kind in ("vector", "matrix"):
        return cp.Variable(SPACES[kind][1])
    return cp.vstack([cp.Variable((N, N), symmetric=True) for _ in range(M if kind == "stack" else 1)])


def least(objective, constraints=()):
    """None unless Clarabel is sure of it."""
    # As a quadratic objective, cvxpy can lose the squares of a symmetric variable.
    level = cp.Variable()
    problem = cp.Problem(cp.Minimize(level), [objective <= level, *constraints])
    try:
        problem.solve(solver="CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9)
    except cp.SolverError:
        return None
    return problem.value if problem.status == "optimal" else None


class Composed:
    """One program with its data. The main term has a minimum whatever is added, and `inside` is feasible."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.kind = self.random.choice(list(SPACES))
        self.space, self.shape = SPACES[self.kind]
        self.is_mirrored = self.kind in ("symmetric", "stack")
        self.inside, self.has_intercept, self.arguments = np.zeros(self.shape), False, {"lam": LAM, "mu": MU}
        head, main = self._main()
        self.terms = [main, *(self._term() for _ in range(self.one([0, 0, 1, 1, 2])))]
        self.constraints = [self._constraint() for _ in range(self.one([0, 0, 0, 1, 1, 2]))]
        self.parts = (
            self._parts() if self.random.random() < 0.25 else [("", self.kind, *self._set(self.kind))]
        )
        body = f"{head} {' + '.join(text for text, _ in self.terms)}"
        body += " subject to " * bool(self.constraints) + ", ".join(text for text, _ in self.constraints)
        for name, kind, text, _ in self.parts:
            space = " : matrix(n, n)" if kind != self.kind else ""
            body += f"\n  {name and f'part {name}{space} '}support {text}"
        used = {name: array for name, array in ARRAYS.items() if re.search(rf"\b{name}\b", body)}
        self.arguments |= {name: values for name, (_, values) in used.items()}
        declared = " ".join(f"param {name} : {space}" for name, (space, _) in used.items())
        self.body = f"param lam >= 0 param mu >= 0 {declared}\n  {body}".replace("$", "theta")

    def one(self, options):
        return self.random.choice(options)

    def _main(self):
        """The statements up to the first term, and that term, which takes theta and the intercept."""
        if not self.is_mirrored and self.random.random() < 0.4:
            return self._regression()
        head = f"input x : {self.space}\n  generator"
        if self.is_mirrored and self.random.random() < 0.6:
            classes = self.shape[0] // N
            x = np.vstack([np.corrcoef(self.numbers.normal(size=(N, 3 * N))) for _ in range(classes)])
            self.inside = -np.tile(np.eye(N), (classes, 1))
            text = "sum(-logdet(-$[c,:,:]))" if self.kind == "stack" else "-logdet(-$)"
            main = text, lambda t: sum(-cp.log_det(-(each + each.T) / 2) for each in layers(t))
        else:
            x = self.numbers.normal(size=self.shape)
            main = self.one(
                [("sum_squares($) / 2", FORMULAS[0][1])] * 3 + [("sum(cosh($)) / 4", FORMULAS[1][1])]
            )
        x = np.vstack([each + each.T for each in layers(x)]) / 2 if self.is_mirrored else x
        self.x = x.reshape(M, N, N) if self.kind == "stack" else x
        self.data_term = lambda t, _: -cp.sum(cp.multiply(x, t))
        return head, main

    def _regression(self):
        design = self.arguments["X"] = self.numbers.normal(size=(ROWS, N))
        self.x = design @ self.numbers.normal(size=self.shape) / 2
        self.x += self.numbers.normal(size=self.x.shape)
        self.has_intercept = self.random.random() < 0.5
        text, loss = self.one(LOSSES)
        ones = np.ones((ROWS, 1) if self.shape[1:] else ROWS)
        self.data_term = lambda t, level: loss(
            self.x - design @ t - (ones @ level if self.shape[1:] else level)
        )
        response = "matrix(s, d)" if self.shape[1:] else "vector(s)"
        head = f"input y : {response} design X : matrix(s, n){' with intercept' * self.has_intercept}\n  loss"
        return head, (text, lambda t: 0)

    def _of_a_map(self, by_entry, whole):
        is_whole = self.random.random() < 0.6
        inner, apply = self.one((ARRAY_MAPS if is_whole else INDEXED_MAPS)[self.kind])
        outer, function = self.one(by_entry + whole * is_whole)
        return outer.replace("%", inner), lambda t: function(apply(t))

    def _penalty(self):
        if self.random.random() < 0.4:
            return self.one(PENALTIES[self.kind])
        return self._of_a_map(ENTRY_NORMS, ARRAY_NORMS)

    def _term(self):
        match self.one(["map", "map", "entries", "entries", "penalty", "quadratic"]):
            case "penalty":
                text, function = self._penalty()
            case "quadratic" if self.kind != "stack":
                text, function = QUADRATIC
            case "entries":
                text, function = self.one(FORMULAS)
                text = text.replace("%", "$")
            case _:
                text, function = self._of_a_map(FORMULAS, ARRAY_FORMULAS)
        return f"0.4 * {text}", lambda t: 0.4 * function(t)

    def _constraint(self):
        """Its text, and a function that is at most 0 where it holds."""
        at = cp.Constant(self.inside)
        match self.one(["entries", "entries", "total", "equal", "box"]):
            case "total":
                text, function = self.one([self._penalty, self._term])()
            case "equal" if not self.inside.any() and self.kind != "stack":
                return "A @ $ == 0", lambda t: cp.abs(A @ t)
            case "box":
                text, function = "abs($)", cp.abs
            case _:
                inner, apply = self.one(ARRAY_MAPS[self.kind] + INDEXED_MAPS[self.kind])
                text, function = self.one([(inner, apply), (f"abs({inner})", lambda t: cp.abs(apply(t)))])
        bound = round(np.max(function(at).value) + self.one([0.1, 0.5]), 2)
        return f"{text} <= {bound}", lambda t: function(t) - bound

    def _set(self, kind):
        def summand():
            if kind != self.kind:
                return "{ norm(z[:,j]) <= mu }", lambda t: MU * cp.sum(cp.norm(t, axis=0))
            if self.random.random() < 0.35:
                text, function = self._penalty()
                return f"dual(lam * {text})", lambda t: LAM * function(t)
            return self.one(ANY_SPACE + 2 * SETS[kind])

        texts, functions = zip(*(summand() for _ in range(self.one([1, 1, 1, 2]))))
        return " + ".join(texts), lambda t: sum(function(t) for function in functions)

    def _parts(self):
        kinds = [self.kind] * self.one([2, 2, 3])
        kinds[-1] = "square" if self.kind == "symmetric" and self.random.random() < 0.4 else self.kind
        return [(name, kind, *self._set(kind)) for name, kind in zip(("u", "v", "w"), kinds)]

    def text(self, group):
        return f"estimator composed {{\n  symmetry {group} {self.body}\n}}"

    def compiled(self):
        """With the largest group that the compiler accepts."""
        for group in ["switching" if self.is_mirrored else "signs"] * ("X" not in self.arguments):
            with suppress(cse.SpecError):
                return cse.compile(self.text(group))
        return cse.compile(self.text("none"))

    def total(self, parts):
        return sum((t + t.T) / 2 if kind == "square" else t for t, (_, kind, *_) in zip(parts, self.parts))

    def penalty(self, parts):
        return sum(function(t) for t, (*_, function) in zip(parts, self.parts))

    def objective(self, theta, parts, level):
        return self.data_term(theta, level) + sum(term(theta) for _, term in self.terms) + self.penalty(parts)

    def unknowns(self):
        return [cp.Variable((N, N)) if kind == "square" else variable(kind) for _, kind, *_ in self.parts]

    def optimum(self):
        parts, theta = self.unknowns(), variable(self.kind)
        level = cp.Variable((1, D) if self.shape[1:] else ()) * self.has_intercept
        constraints = [theta == self.total(parts), *(excess(theta) <= 0 for _, excess in self.constraints)]
        return least(self.objective(theta, parts, level), constraints)

    def check(self, fit, best):
        """The objective is that of a feasible point, z lies in C, and the gap is a true bound."""
        slack = 1e-6 * (1 + abs(best))
        assert not fit.objective - fit.gap > best + slack / 4, (
            f"a false gap: {fit.objective} - {fit.gap} > {best}"
        )
        if not np.isfinite(fit.objective):
            return
        assert fit.objective >= best - slack, f"below the optimum: {fit.objective} < {best}"
        theta, *parts = (
            cp.Constant(getattr(fit, name or "theta").reshape(self.shape))
            for name in ["", *(p[0] for p in self.parts)]
        )
        assert np.abs(self.total(parts).value - theta.value).max() <= 1e-7, "the parts do not add up"
        for text, excess in self.constraints:
            assert np.max(excess(theta).value) <= 1e-7, f"theta breaks {text}"
        level = np.broadcast_to(
            fit.intercept if self.has_intercept else 0.0, (1, D) if self.shape[1:] else ()
        )
        value = self.objective(theta, parts, level).value
        # Short of the optimum, a term that is itself a minimum may be valued from above.
        error = abs(value - fit.objective) - fit.gap if fit.status == "optimal" else value - fit.objective
        assert error <= slack, f"the objective is {value}, not {fit.objective}"
        if np.isfinite(fit.gap):
            # By Moreau's identity, this is minus half the squared distance from z to C.
            parts = self.unknowns()
            total, z = self.total(parts), fit.z.reshape(self.shape)
            outside = least(cp.sum_squares(total) / 2 - cp.sum(cp.multiply(z, total)) + self.penalty(parts))
            assert outside is None or outside >= -1e-7, f"z is outside C, by {np.sqrt(-2 * outside):.1e}"


def compare(seed):
    """The solver of a fit that passed every check, or why nothing was compared. A fault raises."""
    case = Composed(seed)
    estimator = case.compiled()
    with warnings.catch_warnings(action="ignore"):
        if (best := case.optimum()) is None:
            return "no reference"
        fit = estimator.fit(case.x, **case.arguments, time_limit=20)
        case.check(fit, best)
        assert fit.status == "optimal", f"{fit.solver} ended as {fit.status}, with a gap of {fit.gap:.1e}"
        assert fit.objective <= best + 1e-4 * (1 + abs(best)), f"optimal at {fit.objective}, not {best}"
        # A gap is easiest to get wrong far from the optimum.
        case.check(estimator.fit(case.x, **case.arguments, max_iter=1 + seed % 7, reduce=False), best)
    return fit.solver


if __name__ == "__main__":
    outcomes = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            outcomes[compare(seed)] += 1
        except Exception as error:
            outcomes["fault"] += 1
            print(f"seed {seed}: {type(error).__name__}: {error}\n  {Composed(seed).body}", flush=True)
    print(dict(outcomes))
    sys.exit(outcomes["fault"] > 0)
