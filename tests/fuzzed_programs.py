"""Programs grown from the grammar or mutated, most of them senseless, and what must hold for any of them."""

import random
import re
import warnings
from pathlib import Path

import numpy as np
from composed_programs import Composed
from random_programs import SPACES, case_of, given_of, parsed, random_case

import cse
from cse.compiler.conic import NoConicForm
from cse.compiler.conic.solve import solve
from cse.compiler.driver import compile_program
from cse.compiler.extensions import registry
from cse.dsl.diagnostics import Source
from cse.dsl.loader import read_programs
from cse.dsl.sources import LIBRARY
from cse.errors import InputError, NoSolutionError, SpecError

NUMBERS = ["1", "2", "0.5", "3", "lam", "mu", "a", "a", "lam", "0", "(-1)", "n", "(a - 1)", "(lam - mu)"]
EXTREMES = ["inf", "1e300", "1e-300", "(1/0)", "log(0)", "sqrt(-a)", "(0 * inf)", "norm(w)", "sum(w)", "100"]
FUNCTIONS = ["abs", "abs", "exp", "cosh", "sqrt", "log", "-log", "sinh", "tanh", "-"]
CONDITIONS = ["i < 2", "i != j", "i < j", "i == j", "i >= n - 1", "lam > 0.5", "mask# > 0", "abs(i - j) <= 1"]
TOTALS = [
    "norm(%)",
    "norm(%, 1)",
    "norm(%, inf)",
    "norm(%, 3)",
    "sum_squares(%)",
    "sum(%)",
    "max(%)",
    "min(%)",
]
PARTS = {
    "vector": ["$[i+1] - $[i]", "$[g]", "X @ $", "$[0]", "$[i] - $[j]", "$[i] + $[i-1]", "$ - w", "$[i+2]"],
    "symmetric": ["eig($)", "diag($)", "$[i,i]", "$[i,:]", "$[g,h]", "$[j,i]", "trace($)", "sv($)", "$[0,1]"],
    "matrix": ["sv($)", "$[i,:]", "$[:,j]", "$[i+1,j] - $[i,j]", "X @ $", "$[g,:]", "$[i,0]", "$ - w"],
    "stack": ["eig($[c,:,:])", "$[:,i,j]", "$[c,i,i]", "$[c+1,i,j] - $[c,i,j]", "$[0,i,j]", "$[c,:,:]"],
}
PARTS["vector"] += ["(X @ $)[k]", "transpose(X) @ X @ $"]
PARTS["symmetric"] += ["eig(X @ $ @ transpose(X))", "$ @ w + w @ $", "trace(w @ $)", "(X @ $)[k,j]"]
PARTS["matrix"] += ["transpose($)", "eig($ @ transpose(w) + w @ transpose($))", "(X @ $)[k,:]"]


class Grammar:
    """`$` stands for theta or z, and `#` for the subscripts of an entry."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.kind = self.random.choice(list(SPACES))

    def one(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def number(self):
        return self.one(*EXTREMES) if self.random.random() < 0.04 else self.one(*NUMBERS)

    def formula(self, leaf, depth):
        if depth <= 0:
            return f"({leaf})"

        def inner():
            return self.formula(leaf, depth - self.one(1, 1, 2))

        return self.one(
            lambda: f"abs({inner()})",
            lambda: f"{self.one(*FUNCTIONS)}({inner()})",
            lambda: f"({inner()})^{self.one('2', '2', '4', '1.5', '3', '-1', '0.5', self.number)}",
            lambda: f"({inner()} {self.one(*'+-*/')} {self.number()})",
            lambda: f"({self.number()} {self.one(*'+-***/^')} {inner()})",
            lambda: f"({inner()} {self.one(*'+++-*/')} {inner()})",
            lambda: f"{self.one('max', 'max', 'min', 'hypot')}({inner()}, {self.one(inner, self.number)})",
        )

    def quantified(self, text):
        clauses = [f"{index} in groups" for index in "gh" if re.search(rf"\b{index}\b(?! in)", text)]
        clauses += [self.one(*CONDITIONS)] if "#" in text and self.random.random() < 0.2 else []
        return f"{text} for {' and '.join(clauses)}" if clauses else text

    def body(self):
        leaf = self.one("$#", "$#", "$", "w# * $#", lambda: self.one(*PARTS[self.kind]))
        inner = self.formula(leaf, self.one(0, 0, 0, 1))
        total = self.one(*TOTALS, *["%"] * 8)
        return self.formula(total.replace("%", inner), self.one(0, 1, 1, 2, 3))

    def term(self):
        return f"{self.one('', '', lambda: self.number() + ' * ')}sum({self.quantified(self.body())})"

    def constraint(self):
        return self.quantified(f"{self.body()} {self.one('<=', '<=', '<=', '>=', '==')} {self.number()}")

    def set(self):
        return self.one(
            lambda: f"{{ {self.constraint()} }}".replace("$", "z"),
            lambda: f"{{ abs($#) <= lam, {self.constraint()} }}".replace("$", "z"),
            lambda: f"dual({self.term()})",
            lambda: f"polar({self.quantified(self.body() + self.one(' <= 0', ' >= 0', ' == 0'))})",
            lambda: f"{self.number()} * {self.set()}",
            lambda: f"{self.set()} + {self.set()}",
        )

    def case(self):
        generator, support = "sum_squares($) / 2", "abs(z#) <= lam"
        match self.one("term", "term", "constraint", "set", "set"):
            case "term":
                generator += f" + {self.term()}"
            case "constraint":
                generator += f" subject to {self.constraint()}"
            case "set":
                support = self.set()
        space = SPACES[self.kind]
        generator, support = (t.replace("$", "theta").replace("#", space.entry) for t in (generator, support))
        group = self.one("none", *space.groups)
        return case_of(self.kind, generator, group, support, self.random.randrange(1000))


def tokens_of(text):
    return re.findall(r'"[^"]*"|[\w.]+|[<>=!]=|\S', re.sub("#.*", "", text))


SEEDS = [*sorted(LIBRARY.glob("*.cse")), *sorted(Path(__file__).parent.glob("golden/language/good/*.cse"))]
PROGRAMS = [tokens_of(path.read_text(encoding="utf-8")) for path in SEEDS]
TOKENS = sorted({token for program in PROGRAMS for token in program})
TOKENS += ["inf", "1e308", '"', "\0", "\ud800", "é", "\r", "#", "import", "()", "[:]", "[i]", "[0,0]"]
KINDRED = [
    ["+", "-", "*", "/", "^", "@"],
    ["<=", ">=", "==", "!=", "<", ">"],
    [
        "0",
        "1",
        "2",
        "0.5",
        "inf",
        "1e308",
        "lam",
        "n",
        "p",
        "i",
        "j",
        "theta",
        "z",
        "eta",
        "y",
        "X",
        "intercept",
    ],
    ["generator", "loss"],
    ["max", "min", "huber", "hypot", "quad_form"],
    [
        "abs",
        "exp",
        "log",
        "sqrt",
        "cosh",
        "norm",
        "sum",
        "sum_squares",
        "eig",
        "sv",
        "diag",
        "logdet",
        "trace",
        "logsumexp",
        "transpose",
        "slope",
    ],
]


def _written(seed):
    return Composed(seed).text("none") if seed % 2 else random_case(seed // 2).text


def mutant(seed):
    draw = random.Random(seed)
    tokens = list(draw.choice(PROGRAMS) if seed % 2 else tokens_of(_written(seed // 2)))
    for _ in range(draw.choice((1, 1, 2, 3))):
        place, start = draw.randrange(len(tokens)), draw.randrange(len(tokens))
        edits = [], [draw.choice(TOKENS)], [tokens[place], draw.choice(TOKENS)], tokens[start : start + 4]
        edit = draw.choice(edits)
        if draw.random() < 0.75:  # A token of the same kind usually parses, and so reaches the proofs.
            swaps = [(at, kind) for at, token in enumerate(tokens) for kind in KINDRED if token in kind]
            place, kind = draw.choice(swaps)
            edit = [draw.choice(kind)]
        tokens[place : place + 1] = edit
    return " ".join(tokens)


def is_accepted(text):
    """Whether the text compiles, to valid Python. A refusal must give a place and a fix."""
    try:
        for program in read_programs(Source("fuzzed.cse", text), registry.vocabulary(), None).values():
            compile(compile_program(program).module, "emitted", "exec")
    except SpecError as error:
        assert "--> fuzzed.cse:" in str(error) and "= help: " in str(error)
        return False
    return True


def outcome(estimator, case, **options):
    """A fit, or None if the problem is refused for its data."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return estimator.fit(case.x, **case.arguments, **options)
        except (InputError, NoSolutionError):
            return None


def compare_routes(case):
    """Hold reduced, unreduced and reference against each other, and say how many of them could be held."""
    estimator = cse.compile(case.text)
    try:
        reduced, unreduced = (outcome(estimator, case, reduce=reduce) for reduce in (True, False))
    except NoConicForm:
        return "no solver"
    assert (reduced is None) == (unreduced is None), "only one route finds a solution"
    if reduced is None:
        return "no solution"
    assert reduced.status in ("optimal", "uncertified"), reduced.status
    close = 1e-5 * (1 + abs(unreduced.objective))
    assert abs(reduced.objective - unreduced.objective) <= close, "reduced and unreduced differ"
    assert np.abs(unreduced.theta[reduced.theta == 0]).max(initial=0) <= 1e-3, "a false zero"
    try:
        best = solve(parsed(case.text), case.x, vars(given_of(estimator, case.x, case.arguments))).objective
    except NoConicForm:
        return "no reference"
    assert abs(reduced.objective - best) <= close, ("the reference differs", reduced.objective, best)
    return "equal"
