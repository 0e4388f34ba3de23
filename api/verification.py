"""Solve small random problems with the reduction, without it, and by cvxpy, and compare."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cse.compiler.conic import NoConicForm
from cse.compiler.extensions import registry
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.proofs.counterexamples import sample_params
from cse.conic.fallback import value_at
from cse.conic.reference import conic_answer
from cse.data.statistics import keeps_rows
from cse.errors import Error, InputError, NoSolutionError
from cse.options import require_count
from cse.request import read_request
from cse.runtime.core.problem import Job, Problem
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.signature import Declaration
from cse.runtime.core.solution import Solution
from cse.runtime.reductions.reduction import Reduction

DRAWS_PER_TRIAL = 10
DRAWS_TO_BITE = 4
SAMPLES = 60
# Objectives may differ by their gaps and by this share of their size, which is cvxpy's accuracy.
ACCURACY = 1e-5
FACTORS = 2.0 ** np.arange(-7, 4, 0.25)


@dataclass(frozen=True)
class Comparison:
    """The objective at each route's theta; NaN where a route found no solution."""

    problem: Problem
    bites: bool
    objectives: dict[str, float]
    allowance: float

    @property
    def difference(self) -> float:
        return float(np.max(values := list(self.objectives.values()))) - float(np.min(values))

    @property
    def agrees(self) -> bool:
        return self.difference <= self.allowance


@dataclass(frozen=True)
class VerificationReport:
    """True when there are trials and all of them agree."""

    name: str
    reduction: str
    trials: tuple[Comparison, ...]
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self.trials) and all(trial.agrees for trial in self.trials)

    def __repr__(self) -> str:
        routes = ("reduced", "unreduced", "cvxpy")
        lines = [f"{'shape':<10}{'Q acts':<7}{''.join(f'{route:>16}' for route in routes)}{'difference':>12}"]
        for trial in self.trials:
            cells = "".join(f"{_show(trial.objectives.get(route)):>16}" for route in routes)
            shape, bites = "x".join(map(str, trial.problem.x.shape)), "yes" if trial.bites else "no"
            lines.append(
                f"{shape:<10}{bites:<7}{cells}{trial.difference:>12.1e}{'' if trial.agrees else '  DISAGREE'}"
            )
        failed = sum(not trial.agrees for trial in self.trials)
        verdict = (
            f"{failed} of {len(self.trials)} trials disagree"
            if failed
            else f"all {len(self.trials)} trials agree"
        )
        verdict = verdict if self.trials else "not verified: no random input had a solution"
        return "\n".join([f"{self.name} (reduction: {self.reduction})", *lines, *self.notes, verdict])


def verify(program: CompiledProgram, trials: int, seed: int) -> VerificationReport:
    require_count("trials", trials, 1)
    require_count("seed", seed, 0)
    context = ProgramContext(registry.program_of(program.name, program.sources))
    random = np.random.default_rng(seed)
    done: list[Comparison] = []
    notes: list[str] = []
    redrawn: list[str] = []
    while len(done) < trials and len(redrawn) < trials * DRAWS_PER_TRIAL:
        try:
            for _ in range(DRAWS_TO_BITE):
                problem = _draw(program, context, random)
                if _bites(program, program.reduce(problem)):
                    break
            done.append(_compare(program, problem, notes))
        except Error as error:
            redrawn.append(str(error))
    if redrawn:
        notes.append(f"inputs redrawn: {len(redrawn)}; the last because {redrawn[-1]}")
    return VerificationReport(program.name, program.reducer.kind, tuple(done), tuple(dict.fromkeys(notes)))


def _compare(program: CompiledProgram, problem: Problem, notes: list[str]) -> Comparison:
    """Raises if the problem settles nothing. A solution by only some routes is a disagreement."""
    solutions: dict[str, Solution] = {}
    objectives = {"reduced": np.nan, "unreduced": np.nan}
    for route in objectives:
        try:
            solutions[route] = program.solve(replace(problem, reduce=route == "reduced"))
            objectives[route] = _value(program, problem, solutions[route])
        except NoSolutionError:
            if route == "unreduced" and not solutions:
                raise
    if all(solution.status not in ("optimal", "uncertified") for solution in solutions.values()):
        raise Error("the solver stopped before its tolerance")
    try:
        answer = conic_answer(program, replace(problem, job=Job(tol=1e-8)))
        if answer.converged:
            objectives["cvxpy"] = float(answer.objective)
        else:
            notes.append("cvxpy did not converge where its column is blank")
    except NoSolutionError:
        objectives["cvxpy"] = np.nan
    except NoConicForm as error:
        notes.append(f"no cvxpy reference, so only the other two are compared: {str(error).splitlines()[0]}")
    except Error as error:
        notes.append(f"cvxpy failed where its column is blank: {str(error).splitlines()[0]}")
    gaps = sum(solution.gap for solution in solutions.values() if solution.gap < np.inf)
    size = 1 + min(abs(solution.objective) for solution in solutions.values())
    return Comparison(problem, _bites(program, program.reduce(problem)), objectives, gaps + ACCURACY * size)


def _value(program: CompiledProgram, problem: Problem, solution: Solution) -> float:
    """The objective at the solution's theta, from the program's text where that can be had.

    If the reported one differs from it, neither can be trusted, and this is infinite.
    """
    source = registry.program_of(program.name, program.sources)
    try:
        value = value_at(
            source,
            problem.x.dense(),
            problem.params,
            solution.theta,
            Job(tol=1e-8),
            intercept=solution.intercept,
        )
    except NoConicForm:
        value = np.nan
    if np.isnan(value):
        return float(solution.objective)
    allowance = ACCURACY * (1 + abs(solution.objective))
    return value if abs(value - solution.objective) <= allowance else np.inf


def _draw(program: CompiledProgram, context: ProgramContext, random: np.random.Generator) -> Problem:
    """An input and parameters within their bounds, with levels at which Q drops some of x but not all."""
    declared, design = program.signature.input, program.signature.design
    size = int(random.integers(4, 7) if design or len(declared.shape) > 1 else 12)
    params: dict[Any, Any] = vars(sample_params(context, random, size, rows=SAMPLES))
    values = {
        p.name: params[p.name]
        for p in program.signature.parameters
        if design or not (p.statistic and declared.statistic)
    }
    shape = tuple(params.get(size, size) for size in declared.shape)
    if design:
        values |= _random_regression(program, values, shape, params[design.name].shape[1], random)
    else:
        values |= _random_input(declared, shape, random)
    outcomes: dict[tuple[int, int], tuple[Problem, Reduction]] = {}
    problem = read_request(program, None, values).problem
    # With no reduction to aim at, low levels keep the solution from being trivial.
    factors = FACTORS[FACTORS < 0.25] if program.reducer.kind == "none" else FACTORS
    for factor in random.permutation(factors) if program.levels else ():
        levels = {name: float(factor * getattr(problem.params, name)) for name in program.levels}
        with contextlib.suppress(InputError):  # out of bounds
            scaled = read_request(program, None, values | levels).problem
            reduction = program.reduce(scaled)
            outcomes.setdefault(
                (reduction.layout.size, len(np.unique(reduction.labels))), (scaled, reduction)
            )
    biting = [scaled for _, (scaled, reduction) in sorted(outcomes.items()) if _bites(program, reduction)]
    partial = biting[1:] or biting or [scaled for scaled, _ in outcomes.values()] or [problem]
    return partial[random.integers(len(partial))]


def _random_input(
    declared: Declaration, shape: tuple[int, ...], random: np.random.Generator
) -> dict[str, Any]:
    """Samples if the program reads them, since they meet conditions such as a unit diagonal."""
    if keeps_rows(declared.statistic) or not (declared.statistic or declared.is_symmetric):
        x = random.normal(size=shape)
        return {declared.name: np.abs(x) if random.random() < 0.25 else x}
    size, tables = shape[-1], []
    mixing = np.eye(size) + random.normal(size=(size, size)) * (random.random((size, size)) < 0.25)
    for _ in range(shape[0] if declared.kind == "stack" else 1):
        table = random.normal(size=(SAMPLES, size)) @ mixing + random.normal(size=size) / 3
        tables.append(np.sign(table) if declared.of_spins else table)
    if declared.statistic:
        return {"data": tables if declared.kind == "stack" else tables[0]}
    return {declared.name: np.reshape([np.corrcoef(table.T) for table in tables], shape)}


def _random_regression(
    program: CompiledProgram,
    values: dict[str, Any],
    shape: tuple[int, ...],
    features: int,
    random: np.random.Generator,
) -> dict[str, Any]:
    """A design, at times with offsets and row weights, and the first kind of response that the loss takes."""
    declared, design = program.signature.input, program.signature.design
    assert design
    matrix = random.normal(size=(shape[0], features))
    matrix = np.sign(matrix) if design.of_spins else matrix
    data: dict[str, Any] = {design.name: matrix}
    if random.random() < 0.5:
        data |= {"offset": random.normal(size=shape) / 4, "sample_weight": random.integers(1, 4, shape[0])}
    y = matrix @ random.normal(size=(features, *shape[1:])) / features + random.normal(size=shape)
    kinds = [y, np.exp(y / 2), 1.0 * (y > 0), -np.exp(y / 2)]
    kinds += [1.0 * (y == y.max(axis=1, keepdims=True))] if y.ndim > 1 else []
    for response in [np.sign(y)] if declared.of_spins else kinds:
        data[declared.name] = response
        with contextlib.suppress(InputError):
            read_request(program, None, values | data)
            break
    return data


def _bites(program: CompiledProgram, reduction: Reduction) -> bool:
    if program.signature.design:
        return bool((reduction.labels < 0).any())
    if not reduction.reduces_input:
        return not reduction.layout.is_whole
    return not np.allclose(reduction.x, reduction.source.dense())


def _show(objective: float | None) -> str:
    return "" if objective is None else "no solution" if np.isnan(objective) else f"{objective:.9g}"
