"""Regression peers. Each is a process that lasts the whole suite, so that it starts and compiles once.

A request is one line: `FAMILY dense|sparse N P TOLERANCE REPEATS LIMIT`. The peer reads doubles from its
working folder, column by column: `y`, `values`, and `X` or its `data`, `indices` and `indptr`. It writes
`answer`, and replies with its best seconds on the clock and of the process, or `inf inf` past the limit.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse
from regression_cases import ACCURACY

SCRIPTS = Path(__file__).resolve().parent / "peers"


class Peer(NamedTuple):
    variable: str
    loosest_exponent: int
    families: tuple[str, ...]


# Only those that solve the same problem: celer's logistic loss has no intercept, and adelie's multinomial
# penalty is grouped. glmnet is first because it cannot be cut short.
PEERS = {
    "glmnet": Peer("CSE_RSCRIPT", -3, ("linear", "logistic", "multinomial", "poisson", "items")),
    "adelie": Peer("CSE_ADELIE_PYTHON", -1, ("linear", "logistic", "poisson", "group")),
    "sklearn": Peer("CSE_PEERS_PYTHON", -1, ("linear", "logistic", "multinomial")),
    "celer": Peer("CSE_PEERS_PYTHON", -1, ("linear",)),
    "skglm": Peer("CSE_PEERS_PYTHON", -1, ("linear", "logistic", "poisson")),
}


class Timing(NamedTuple):
    """`seconds` is infinite if the peer did not reach the accuracy in time."""

    seconds: float
    process_seconds: float
    text: str


class Peers(ExitStack):
    def __init__(self):
        super().__init__()
        self.folder, self.processes = Path(self.enter_context(tempfile.TemporaryDirectory())), {}

    def race(self, family, X, y, values, error_of):
        """Each peer's timing, by name. `error_of` scores an answer."""
        sparse = scipy.sparse.issparse(X)
        design = {"data": X.data, "indices": X.indices, "indptr": X.indptr} if sparse else {"X": X}
        for name, array in (design | {"y": y, "values": values}).items():
            np.ascontiguousarray(array.T, float).tofile(self.folder / name)
        problem, timings = (family, "sparse" if sparse else "dense", *X.shape), {}

        def error():
            return error_of(np.fromfile(self.folder / "answer").reshape(len(values), X.shape[1] + 1, -1))

        for name in (name for name, peer in PEERS.items() if family in peer.families):
            # The margin is for a first run, which may be slower than the best of three.
            limit = 1.5 * min((timing.seconds for timing in timings.values()), default=600) + 0.02
            timings[name] = self._at_loosest_tolerance(name, problem, limit, error)
        return timings

    def _at_loosest_tolerance(self, name, problem, limit, error):
        exponent = PEERS[name].loosest_exponent
        while exponent > -15:
            first = self._ask(name, *problem, 10.0**exponent, 1, limit)
            if np.isinf(first[0]):
                return Timing(*first, f"over {limit:.3g} s")
            if (missed_by := error() / ACCURACY) <= 1:
                seconds, used = np.minimum(first, self._ask(name, *problem, 10.0**exponent, 2, limit))
                return Timing(seconds, used, f"{seconds:.3g} s at {10.0**exponent:.0e}")
            # Half a decade does not gain a factor of 100.
            exponent -= 0.5 if missed_by < 100 else 1
        return Timing(np.inf, np.inf, "never accurate")

    def _ask(self, name, *request):
        if name not in self.processes:
            default, *script = (
                ("Rscript", SCRIPTS / "glmnet.R")
                if name == "glmnet"
                else (sys.executable, SCRIPTS / "python_paths.py", name)
            )
            command, pipe = [os.environ.get(PEERS[name].variable, default), *script], subprocess.PIPE
            started = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=self.folder)
            self.processes[name] = self.enter_context(started)
        process = self.processes[name]
        print(*request, file=process.stdin, flush=True)
        if not (reply := process.stdout.readline()):
            sys.exit(f"{name} failed; {PEERS[name].variable} must name an interpreter that has it")
        return [float(word) for word in reply.split()]
