"""Starting up: the import, a cached `cse fit`, and the first fit of a new program."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import best_time, report

TABLE = Path(__file__).parents[1] / "examples" / "synthetic.csv"
NEW_PROGRAM = """estimator lopsided {
  input x : symmetric(p) from correlation
  param lam >= 0
  generator -logdet(-theta)
  symmetry  switching
  support   -2 * lam <= z[i,j] <= lam for i != j, z[i,i] == 0
}"""


def python(*arguments, repeats=7, **environment):
    command, environment = [sys.executable, *map(str, arguments)], os.environ | environment
    return best_time(
        lambda: subprocess.run(command, check=True, capture_output=True, env=environment), repeats
    )[0]


def fit(program, **options):
    return python("-m", "cse", "fit", program, "--data", TABLE, "--set", "lam=0.2", **options)


def main():
    report("import cse, numpy", python("-c", "import cse"), python("-c", "import numpy"))
    with tempfile.TemporaryDirectory() as folder:
        print(f"first fit on a machine: {fit('graphical_lasso', repeats=1, CSE_CACHE_DIR=folder):.3g} s")
        libraries = python("-c", "import numba, pandas, scipy.linalg")
        report("cached cse fit, three imports", fit("graphical_lasso", CSE_CACHE_DIR=folder), libraries)
        program = Path(folder, "new.cse")
        program.write_text(NEW_PROGRAM)
        print(f"first fit of a new program: {fit(program, repeats=1, CSE_CACHE_DIR=folder):.3g} s")
