"""The peers of `literature.py`. Each gets the loosest tolerance at which a case's model finds it accurate.

Run as a script, this file answers pickled calls. That is how skglm runs in `CSE_PEERS_PYTHON`.
"""

import multiprocessing
import os
import pickle
import resource
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack
from typing import NamedTuple

MEMORY = 6 * 2**30
# The largest violation of a constraint that an accurate answer may have.
VIOLATION = 1e-5
SPECIALIST_SECONDS = 10


class Target(NamedTuple):
    objective: float
    allowed: float

    def missed_by(self, objective, violation):
        """At most 1 for an accurate answer. One that meets the constraints may be better than ours."""
        error = objective - self.objective
        missed = max((abs(error) if violation > 0 else error) / self.allowed, violation / VIOLATION)
        return missed if missed == missed else float("inf")


class Timing(NamedTuple):
    """A peer that was cut short, failed or stayed inaccurate has not `finished`: it needs more `seconds`."""

    name: str
    seconds: float
    finished: bool
    note: str

    @property
    def text(self):
        return f"{'' if self.finished else 'at least '}{self.seconds:.3g} s, {self.note}"

    @staticmethod
    def best(timings):
        """A peer that failed early says nothing about the time that the problem needs."""
        finished = [timing for timing in timings if timing.finished]
        return (min if finished else max)(finished or timings, key=lambda timing: timing.seconds)


def conic_runs(pipe, name, natural, solver):
    """In a child process: send the seconds to set the model up, then solve it at each tolerance asked for."""
    import published

    warnings.simplefilter("ignore")
    # A solver that runs out of memory aborts noisily.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(1, 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    case = published.CASES[name](True, natural)
    pipe.send(None)
    started = time.perf_counter()
    model = case.model()
    data, chain, inverse = model.problem.get_problem_data(solver, solver_opts={})
    pipe.send(time.perf_counter() - started)
    while tol := pipe.recv():
        keys = ("eps_abs", "eps_rel") if solver == "SCS" else ("tol_gap_abs", "tol_gap_rel", "tol_feas")
        started = time.perf_counter()
        answer = chain.solve_via_data(model.problem, data, solver_opts=dict.fromkeys(keys, tol))
        model.problem.unpack_results(answer, chain, inverse)
        pipe.send(time.perf_counter() - started)
        pipe.send(model.score())


def timed_call(solve, tol):
    warnings.simplefilter("ignore")
    started = time.perf_counter()
    answer = solve(tol)
    return time.perf_counter() - started, answer


class Peers(ExitStack):
    def __init__(self):
        super().__init__()
        self.context, self.worker = multiprocessing.get_context("forkserver"), None
        self.context.set_forkserver_preload(["cvxpy", "pandas", "scipy.signal", "scipy.spatial"])

    def conic(self, name, natural, target, cap):
        scs = self._conic(name, natural, "SCS", -4, target, cap)
        return [scs, self._conic(name, natural, "CLARABEL", -6, target, scs.seconds if scs.finished else cap)]

    def _conic(self, name, natural, solver, exponent, target, cap):
        pipe, far_end = self.context.Pipe()
        child = self.context.Process(target=conic_runs, args=(far_end, name, natural, solver))
        child.start()
        far_end.close()
        pipe.recv()
        started, setup = time.perf_counter(), 0.0

        def seconds():
            if not pipe.poll(cap - setup):
                raise TimeoutError
            return pipe.recv()

        try:
            setup = seconds()
            while exponent >= -11:
                started = time.perf_counter()
                pipe.send(10.0**exponent)
                total = setup + seconds()
                if (missed := target.missed_by(*pipe.recv())) <= 1:
                    return Timing(solver, total, True, f"tol 1e{exponent}")
                exponent -= 1 if missed < 100 else 2
            return Timing(solver, total, False, "inaccurate")
        except TimeoutError:
            return Timing(solver, cap, False, "cut short")
        except EOFError:
            return Timing(solver, setup + time.perf_counter() - started, False, "failed or out of memory")
        finally:
            child.kill()
            child.join()

    def specialised(self, case, target):
        model = case.model() if case.specialists else None
        return [self._specialist(*each, model, target) for each in case.specialists.items()]

    def _specialist(self, name, solve, model, target):
        call, exponent = self._elsewhere if name == "skglm" else timed_call, -1.0
        while True:
            seconds, answer = call(solve, 10**exponent)
            if (missed := target.missed_by(*model.score(answer))) <= 1:
                # A first call may have compiled, so even a slow one is repeated.
                again = [call(solve, 10**exponent)[0] for _ in range(2 if seconds < 1 else 1)]
                return Timing(name, min(seconds, *again), True, f"tol {10**exponent:.0e}")
            if exponent <= -12 or (seconds > SPECIALIST_SECONDS and exponent < -1):
                return Timing(name, seconds, False, "inaccurate")
            exponent -= 0.5 if missed < 100 else 1

    def _elsewhere(self, solve, tol):
        if self.worker is None:
            command, pipe = [os.environ.get("CSE_PEERS_PYTHON", sys.executable), __file__], subprocess.PIPE
            self.worker = self.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))
        try:
            pickle.dump((solve, tol), self.worker.stdin)
            self.worker.stdin.flush()
            return pickle.load(self.worker.stdout)
        except (EOFError, BrokenPipeError):
            sys.exit("skglm failed; CSE_PEERS_PYTHON must name an interpreter that has it")


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        pickle.dump(timed_call(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.flush()
