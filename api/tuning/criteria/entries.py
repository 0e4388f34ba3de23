"""Cross-validation that holds out entries of x, where x is the rows themselves.

A program with a mask takes a fold's entries as missing. For another they are replaced by what a fit predicts
for them, and x is fitted again.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cse.clusters.labels import cluster_labels
from cse.compiling import masked
from cse.errors import InputError
from cse.options import require_count
from cse.request import read_request
from cse.runtime.core.arrays import Array
from cse.runtime.core.problem import Problem
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.solution import Solution
from cse.runtime.inputs.stored import Dense
from cse.tuning.criteria.draws import Draws, Leg, leg_of
from cse.tuning.interruptible_loop import Stopped
from cse.tuning.resampling import random_stream
from cse.tuning.sweep import Limits, Sweep

# Least squares is filled in until the entries held out have this share of the norm of z.
SETTLED_SHARE, MOST_FILLINGS = 1e-3, 1000
# Components are filled in so many times with no penalty, and then at each level.
FIRST_FILLINGS, LATER_FILLINGS = 3, 2


class Prediction(NamedTuple):
    """`start` is the filling from which the next level begins."""

    entries: Array
    solution: Solution
    status: str
    start: Array


def _fit_with(sweep: Sweep, value: float, held: Array, filling: Array) -> tuple[Array, Solution]:
    problem = sweep.request.problem
    x = problem.x.dense()
    x.flat[held] = filling
    request = replace(sweep.request, problem=replace(problem, x=Dense(x)))
    return x, replace(sweep, request=request, memory={}).solve(value)


def _by_completion(sweep: Sweep, value: float, held: Array, start: Array | None) -> Prediction:
    """Minimise the objective without the squares at `held`. Filling in is a gradient step; add momentum."""
    ahead = filling = np.zeros(len(held)) if start is None else start
    assert sweep.program.least_squares
    (a, b), count = sweep.program.least_squares(sweep.problem_at(value).params), 0
    for _ in range(MOST_FILLINGS):
        x, solution = _fit_with(sweep, value, held, ahead)
        predicted = a * solution.theta + b
        fitted, rounding = predicted.flat[held], 1e-12 * np.linalg.norm(x)
        if np.linalg.norm(ahead - fitted) <= SETTLED_SHARE * np.linalg.norm(x - predicted) + rounding:
            return Prediction(fitted, solution, solution.status, fitted)
        count = count + 1 if (fitted - ahead) @ (fitted - filling) > 0 else 0
        ahead, filling = fitted + count / (count + 3) * (fitted - filling), fitted
    return Prediction(fitted, solution, "max_iter", fitted)


def _by_components(sweep: Sweep, value: float, held: Array, start: Array | None) -> Prediction:
    """Theta has directions but no size, so each singular pair takes its size from x.

    A penalty would keep a filling of zeros at zero, so every level starts from the unpenalised prediction.
    """

    def refilled(sweep: Sweep, value: float, filling: Array, rounds: int) -> tuple[Array, Solution]:
        for _ in range(rounds):
            x, solution = _fit_with(sweep, value, held, filling)
            left, weights, right = np.linalg.svd(solution.theta, full_matrices=False)
            sizes = np.einsum("ki,ki->k", left.T @ x, right)
            filling = ((left * (weights * sizes)) @ right).flat[held]
        return filling, solution

    if start is None:
        unlimited = replace(sweep, limits=Limits())
        weakest = value if sweep.ascends else sweep.levels.lowest
        start = refilled(unlimited, weakest, np.zeros(len(held)), FIRST_FILLINGS)[0]
    entries, solution = refilled(sweep, value, start, LATER_FILLINGS)
    return Prediction(entries, solution, solution.status, start)


def _test_errors(sweep: Sweep, held: Array, values: Sequence[float], _: Any, start: Array | None) -> Leg:
    predict = _by_completion if sweep.program.least_squares else _by_components
    truth = sweep.request.problem.x.dense().flat[held]

    def step(value: float) -> tuple[list[tuple[float, int]], list[str]]:
        nonlocal start
        entries, solution, status, start = predict(sweep, value, held, start)
        return [(float(np.mean((truth - entries) ** 2)), sweep.edge_count(value, solution))], [status]

    return replace(leg_of(map(step, values)), kept=start)


def _without(sweep: Sweep, held: Array) -> Problem:
    """Posed again, so that parameters that come from the data, such as neighbours, have not seen `held`."""
    problem, others = sweep.request.problem, sweep.varied.others
    x = others.with_gaps(problem.x, problem.params)
    x.flat[held] = np.nan
    given = {
        name: value if isinstance(value, str) else getattr(problem.params, name)
        for name, value in sweep.arguments.items()
    }
    posed = read_request(sweep.program, x, given, signature=others).problem
    return replace(problem, x=posed.x, params=posed.params)


def _masked_errors(sweep: Sweep, held: Array, values: Sequence[float], *_: Any) -> Leg:
    problem, line = sweep.request.problem, sweep.program.least_squares
    truth = sweep.program.signature.with_gaps(problem.x, problem.params).flat[held]
    try:
        sweep = replace(sweep, request=replace(sweep.request, problem=_without(sweep, held)), memory={})
    except InputError as error:
        return Leg([], [], Stopped("no_solution", error))

    def step(value: float) -> tuple[list[tuple[float, int]], list[str]]:
        solution, (a, b) = sweep.solve(value), line(sweep.problem_at(value).params) if line else (1, 0)
        predicted = a * solution.theta + b
        if sweep.program.bicluster_graphs:
            predicted = _bicluster_means(sweep.program, sweep.problem_at(value), solution, predicted)
        # Other losses expect gross errors, whose squares would drown the rest.
        error = float(np.mean(np.abs(truth - predicted.flat[held]) ** (2 if line else 1)))
        return [(error, sweep.edge_count(value, solution))], [solution.status]

    return leg_of(map(step, values))


def _bicluster_means(program: CompiledProgram, problem: Problem, solution: Solution, fitted: Array) -> Array:
    """Of the observed cells. Centroids shrink as they fuse, so their own error is least with no fusion."""
    rows, columns = (cluster_labels(program, problem.params, solution, axis) for axis in (0, 1))
    x, blocks = program.signature.with_gaps(problem.x, problem.params), rows[:, None] * len(columns) + columns
    seen = ~np.isnan(x)
    totals, counts = (np.bincount(blocks[seen], each, x.size)[blocks] for each in (x[seen], None))
    return np.where(counts > 0, totals / np.maximum(counts, 1), fitted)


def _spare(cells: Array, shape: tuple[int, ...]) -> Array:
    """Of a matrix's cells, all but the first of each row and column, which so never lose their last."""
    firsts = [np.unique(line, return_index=True)[1] for line in np.unravel_index(cells, shape)]
    return np.delete(cells, np.concatenate(firsts)) if len(shape) == 2 else cells


def _with_mask(sweep: Sweep) -> Sweep:
    program, problem = masked(sweep.program), sweep.request.problem
    assert program.signature.mask
    problem = problem.with_values(**{program.signature.mask.name: np.ones(problem.x.shape)})
    return replace(sweep, program=program, request=replace(sweep.request, problem=problem))


def folds_of_entries(sweep: Sweep, cv: Any, seed: int) -> Draws:
    """The observed entries are dealt at random. A fold's loss is the mean error on its own."""
    if sweep.program.result in ("trend", "clusters") and sweep.program.is_maskable:
        sweep = _with_mask(sweep)  # these follow a filling so closely that filling in crawls
    program, problem = sweep.program, sweep.request.problem
    is_masked = program.signature.mask and (program.least_squares or program.predicts_input)
    require_count("for folds of entries, cv", cv, 2)
    observed = np.flatnonzero(program.signature.observed_cells(problem.params, problem.x.shape))
    cells = observed[random_stream(seed).permutation(len(observed))]
    cells = _spare(cells, problem.x.shape) if is_masked else cells
    if cv > (size := len(cells)):
        raise InputError(f"{size} entries are too few for {cv} folds")
    job = replace(problem.job, executor=None)
    request = replace(sweep.request, problem=replace(problem, job=replace(job, parent=job)), samples=None)
    work = _masked_errors if is_masked else _test_errors
    return Draws(work, replace(sweep, request=request), job, np.array_split(cells, cv))
