"""Programs composed at random, and their comparison with cvxpy, which sees none of the normal forms."""

import warnings
from dataclasses import dataclass

import numpy as np

import cse
from cse.compiler.conic.solve import solve
from cse.compiler.extensions import registry
from cse.compiler.proofs.counterexamples import numeric
from cse.dsl.diagnostics import Source
from cse.dsl.loader import read_programs
from cse.request import read_request


@dataclass(frozen=True)
class Space:
    type: str
    shape: tuple[int, ...]
    entry: str
    groups: tuple[str, ...]

    @property
    def mirrored(self):
        return "symmetric" in self.type


SPACES = {
    "vector": Space("vector(n)", (7,), "[i]", ("none", "signs", "signs", "orthogonal", "permutations")),
    "symmetric": Space("symmetric(n)", (5, 5), "[i,j]", ("signs", "switching", "switching", "orthogonal")),
    "matrix": Space(
        "matrix(n, d)", (4, 3), "[i,j]", ("signs", "row_column_signs", "orthogonal", "permutations")
    ),
    "stack": Space("stack(m, symmetric(n))", (3, 4, 4), "[c,i,j]", ("signs", "switching", "orthogonal")),
}

# Every main formula grows faster than linearly or has a bounded domain, so a solution exists.
EVEN = [
    "@^2 / 2",
    "a * @^2",
    "cosh(@)",
    "@^4 + @^2",
    "@^4",
    "log(cosh(@)) + @^2 / 4",
    "abs(@) / 4 + @^2",
    "max(@^2, 2 * abs(@) - 1/2)",
    "sqrt(1 + @^2) + @^2 / 8",
    "abs(@)^1.5",
    "exp(@) + exp(-@)",
    "-log(4 - @^2)",
    "max(abs(@) - 1/4, 0) + @^2 + 1",
    "exp(abs(@))",
    "abs(@)^3 + a",
]
UNEVEN = [
    "exp(@) + @^2 / 2",
    "(@ - a)^2",
    "log(1 + exp(@)) + @^2",
    "max(@, 0)^2 + @^2 / 4",
    "-log(2 - @) + @^2",
]
INCREASING = ["@^2 / 2", "cosh(@)", "@^4 + @^2", "exp(@)", "@ / 4 + a * @^2"]
BOXES = [
    "abs(z#) <= lam",
    "abs(z#) <= lam * w#",
    "abs(z#) <= lam * hard#",
    "-lam <= z# <= mu",
    "z# <= lam",
    "z# >= -lam * w#",
    "mu / 4 <= z# <= mu",
    "z# <= 0",
    "z#^2 <= lam",
    "norm(z, inf) <= lam",
    "abs(z# - w# / 8) <= lam",
    "mask# * abs(z#) <= lam",
    "abs(z#) <= lam for i < 2, abs(z#) <= mu for i >= 2",
]
ANY_SPACE = [
    "dual(lam * norm(theta, 1))",
    "dual(sum(lam * w# * abs(theta#)))",
    "dual(mu * sum(max(theta#, 0)))",
    "dual(mu * norm(theta))",
    "dual(mu * norm(theta, inf))",
    "{ norm(z) <= 2 * mu }",
    "{ norm(z, 1) <= 3 * mu }",
    "polar(theta# >= 0)",
    "polar(mask# * theta# >= 0)",
    "{ abs(z#) <= mu, norm(z) <= 2 * lam }",
    "dual(sum(lam * abs(theta#) + mu * theta# / 8))",
    "polar(theta# == 0 for mask# > 0, theta# <= 0)",
]
OFF_DIAGONAL = ["abs(z#) <= lam for i != j", "z# <= lam for i < j", "-lam <= z# <= mu * w# for i != j"]
SETS = {
    "vector": [
        "{ norm(z[g]) <= mu * sqrt(size(g)) for g in groups }",
        "{ norm(z[g], 1) <= mu * v[g] for g in groups }",
        "{ norm(z[g], inf) <= mu for g in groups }",
        "{ norm(z[g]) <= mu for g in others }",
        "dual(sum(v[g] * norm(theta[g]) for g in groups))",
        "dual(mu * sum(norm(theta[g], inf) for g in others))",
        "dual(mu * sum(abs(theta[i+1] - theta[i])))",
        "dual(sum(w[i] * abs(theta[i] - theta[i-1])) / 4)",
        "polar(theta[i] <= theta[i+1])",
        "polar(theta[i] >= theta[i+1])",
        "polar(theta[i] <= theta[i+1] for i < 3)",
        "dual(lam * sum(abs(theta[i] - theta[j]) for i < j) / 8)",
        "dual(mu * sum(max(theta[i] - theta[i+1], 0)))",
        "{ norm(z[g]) <= mu for g in groups, z[i] <= lam }",
        "dual(mu * abs(theta[0]) + lam * abs(theta[2]))",
    ],
    "symmetric": [
        *(f"{{ {box}, z[i,i] == 0 }}" for box in OFF_DIAGONAL),
        "dual(lam * sum(abs(theta[i,j]) for i < j))",
        "{ norm(z[g,h]) <= 2 * mu for g in groups and h in groups }",
        "{ eig(z) <= mu }",
        "{ abs(eig(z)) <= mu }",
        "dual(mu * sum(norm(theta[g,h]) for g in groups and h in groups and g != h))",
        "polar(eig(theta) >= 0)",
        "dual(mu * sum(norm(theta[g,h], inf) for g in groups and h in groups and g < h))",
        "{ sv(z) <= mu }",
        "dual(mu * sum(norm(theta[g,g]) for g in others))",
        "dual(mu * trace(theta))",
        "polar(theta[i,j] >= 0 for i != j)",
        "{ abs(z[i,j]) <= lam for i != j, z[i,i] == 0, eig(z) <= mu }",
        "dual(lam * sum(abs(theta[i,i+1])))",
    ],
    "matrix": [
        "{ norm(z[i,:]) <= 2 * mu }",
        "{ norm(z[:,j]) <= 2 * mu }",
        "{ norm(z[i,:], 1) <= 2 * mu }",
        "{ sv(z) <= 2 * mu }",
        "dual(2 * mu * sum(sv(theta)))",
        "dual(2 * mu * sum(norm(theta[g,:]) for g in groups))",
        "dual(mu * sum(norm(theta[g,j]) for g in groups))",
        "dual(mu * sum(abs(theta[i,j+1] - theta[i,j])))",
        "dual(mu * sum(abs(theta[i+1,j] - theta[i,j])))",
        "polar(theta[i,j] <= theta[i,j+1])",
        "{ sv(z) <= 2 * mu, abs(z[i,j]) <= lam }",
    ],
    "stack": [
        *(f"{{ {box}, z[c,i,i] == 0 }}" for box in OFF_DIAGONAL),
        "dual(mu * sum(norm(theta[:,i,j]) for i != j))",
        "{ norm(z[:,i,j]) <= 2 * mu }",
        "{ norm(z[:,i,j], 1) <= 2 * mu for i != j, z[c,i,i] == 0 }",
        "dual(mu * sum(abs(theta[c+1,i,j] - theta[c,i,j]) for i != j))",
        "{ abs(eig(z[c,:,:])) <= 3 * mu }",
        "dual(mu * sum(abs(theta[c,i,j] - theta[e,i,j]) for c < e))",
        "{ norm(z[c,:,:]) <= 4 * mu }",
        "{ norm(z[:,g,h]) <= 4 * mu for g in groups and h in groups }",
        "polar(theta[c,i,j] <= theta[c+1,i,j])",
    ],
}


def pick(random, options):
    return options[random.integers(len(options))]


def random_generator(random, kind, group):
    """A generator that is invariant under `group`, and whether 0 lies in its domain."""
    space = SPACES[kind]
    entry, matrix = f"theta{space.entry}", "theta[c,:,:]" if kind == "stack" else "theta"
    bounds = ["norm(theta) <= 1", "sum_squares(theta) <= a"]
    extras = ["a", "norm(theta) / 4", "sum(w) / 8"]
    spectral = kind != "vector" and group != "signs" and (group == "orthogonal" or random.random() < 0.5)
    if spectral and space.mirrored:
        formula = pick(random, [*EVEN, *UNEVEN, *["-log(1 - @) + @^2 / 8"] * 4])
        main = f"sum({formula.replace('@', f'eig({matrix})')})"
        bounds += [f"eig({matrix}) >= 0", f"-1 <= eig({matrix}) <= a", f"eig({matrix}) <= 1/2"]
        bounds += ["trace(theta) <= 1/2"] * (kind == "symmetric")
        extras += ["sum_squares(theta) / 4", f"sum(trace({matrix})) / 3"]
    elif spectral:
        main = f"sum({pick(random, INCREASING).replace('@', 'sv(theta)')})"
        bounds += ["sv(theta) <= 1/2", "sum(sv(theta)) <= 1"]
        extras += ["sum_squares(theta) / 4"]
    elif group == "orthogonal":
        main = "a * sum_squares(theta)"
    else:
        uneven = group in ("none", "permutations")
        formula = pick(random, EVEN + UNEVEN * uneven).replace("@", entry)
        weighted = group != "permutations" and random.random() < 0.3
        main = f"sum(w{space.entry} * ({formula}))" if weighted else f"sum({formula})"
        bounds += [f"abs({entry}) <= 1/2", "norm(theta, 1) <= 2"]
        bounds += [f"{entry} >= 0", f"-1/4 <= {entry} <= a", "sum(theta) <= 1/2"] * uneven
        extras += ["norm(theta, inf) / 4", "norm(theta, 1) / 8"]
        if group == "switching":
            diagonal = entry.replace("j", "i")
            extras += [f"sum(exp({diagonal}))"] * 2
            bounds += [f"{diagonal} >= 0"]
        if group == "none" and kind == "vector" and random.random() < 0.5:
            main = pick(
                random,
                ["sum_squares(X @ theta) / 2", "sum(cosh(X @ theta))", f"sum_squares(X @ theta) + {main}"],
            )
    if random.random() < 0.1:
        main, bound = "0", pick(random, bounds[:2] + [b for b in bounds if b.startswith(("-", "abs", "sv"))])
        return f"{main} subject to {bound}"
    main += f" + {pick(random, extras)}" if random.random() < 0.35 else ""
    return main + (f" subject to {pick(random, bounds)}" if random.random() < 0.35 else "")


def random_set(random, kind):
    def part():
        boxes = [f"{{ {box} }}" for box in BOXES]
        text = pick(random, pick(random, [boxes, ANY_SPACE, SETS[kind], SETS[kind]]))
        return ("a * " if random.random() < 0.15 else "") + text

    return " + ".join(part() for _ in range(pick(random, [1, 1, 2, 2, 2, 3]))).replace(
        "#", SPACES[kind].entry
    )


def program(kind, generator, group, support):
    space = SPACES[kind].type
    return f"""estimator composed {{
      input x : {space}
      param lam >= 0   param mu >= 0   param a > 0
      param w : {space} > 0   param hard : {space} >= 0   param mask : {space} >= 0
      param point : {space} default 0
      param groups : partition(n, k)   param others : partition(n, l)   param v : vector(k) >= 0
      param X : matrix(r, n)
      generator {generator}
      symmetry {group}
      support {support}
    }}"""


def random_array(space, draw):
    array = draw(space.shape)
    return np.triu(array) + np.triu(array, 1).mT if space.mirrored else array


def random_arguments(random, kind):
    space = SPACES[kind]
    size = space.shape[-1] if space.mirrored else space.shape[0]
    x = random_array(space, lambda shape: random.normal(size=shape) * random.choice([0.15, 1], shape))
    w = random_array(space, lambda shape: random.uniform(0.5, 1.5, shape))
    mask = random_array(space, lambda shape: 1.0 * (random.random(shape) < 0.7))
    levels = random.choice([0.1, 0.3, 0.6, 1.2], 2)
    return x, {
        "lam": levels[0],
        "mu": levels[1],
        "a": random.uniform(0.5, 1.5),
        "w": w,
        "mask": mask,
        "hard": np.where(mask > 0, w, np.inf),
        "groups": random.permutation(np.arange(size) % 3),
        "others": np.arange(size) // 2,
        "v": random.uniform(0.5, 1.5, min(size, 3)),
        "X": random.normal(size=(size + 3, size)) / 2,
    }


@dataclass(frozen=True)
class Case:
    kind: str
    generator: str
    group: str
    support: str
    x: np.ndarray
    arguments: dict

    @property
    def text(self):
        return program(self.kind, self.generator, self.group, self.support)

    def __str__(self):
        return f"{self.kind} | {self.generator} | {self.group} | {self.support}"


def random_case(seed):
    random = np.random.default_rng(seed)
    kind = list(SPACES)[seed % len(SPACES)]
    group = pick(random, SPACES[kind].groups)
    generator, support = random_generator(random, kind, group), random_set(random, kind)
    return case_of(kind, generator, group, support, random)


def case_of(kind, generator, group, support, seed=0, **changes):
    x, arguments = random_arguments(np.random.default_rng(seed), kind)
    if "hard" not in support:  # only a weight that the set reads may be infinite
        arguments["hard"] = 1
    return Case(kind, generator, group, support, changes.pop("x", x), {**arguments, **changes})


def parsed(text):
    (only,) = read_programs(Source("<test>", text), registry.vocabulary(), None).values()
    return only


def given_of(estimator, x, arguments):
    return read_request(estimator.program, x, arguments).problem.params


def squared_distance(case, given, z):
    """From z to C. By Moreau's identity, least squares with this penalty has the value -distance^2 / 2."""
    least_squares = parsed(program(case.kind, "sum_squares(theta) / 2", "none", case.support))
    return -2 * solve(least_squares, z, vars(given)).objective


def evaluated(case, given, theta):
    """The objective at theta: the generator in plain NumPy, and the penalty by cvxpy."""
    generator = parsed(case.text).generator
    pinned = parsed(program(case.kind, "0 subject to theta == point", "none", case.support))
    penalty = solve(pinned, np.zeros(theta.shape), {**vars(given), "point": theta}).objective
    return numeric(generator.formula, generator.constraints)(theta, given) - np.vdot(case.x, theta) + penalty


def check_case(case, close=2e-6):
    """Fit with and without the reduction, and hold both fits against cvxpy."""
    estimator = cse.compile(case.text)
    given = given_of(estimator, case.x, case.arguments)
    best = solve(parsed(case.text), case.x, vars(given)).objective
    slack = close * (1 + abs(best))
    fits = []
    for reduce in (True, False):
        with warnings.catch_warnings(action="error"):
            fit = estimator.fit(case.x, reduce=reduce, **case.arguments)
        assert fit.status == "optimal"
        assert abs(fit.objective - best) <= slack + fit.gap, (reduce, fit.objective, best)
        assert fit.gap >= -1e-11 * (1 + abs(best)), (reduce, fit.gap)
        if SPACES[case.kind].mirrored:
            assert np.array_equal(fit.theta, fit.theta.mT), "theta is not symmetric"
        fits.append(fit)
    reduced, unreduced = fits
    assert abs(reduced.objective - unreduced.objective) <= max(reduced.gap, unreduced.gap) + 1e-5 * slack
    assert abs(evaluated(case, given, reduced.theta) - reduced.objective) <= slack, "objective"
    assert squared_distance(case, given, reduced.z) <= 1e-6, "z is outside C"
    return reduced, unreduced
