import os
import subprocess
import sys

import pytest

KERNEL = """
import sys
from cse.runtime.native.jit import kernel

@kernel
def double(value):
    return value + value

if __name__ == "__main__":
    values = [{"int": 3, "float": 0.25}[kind] for kind in sys.argv[1:]]
    print(*map(double, values), sum(double.stats.cache_hits.values()))
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "doubling.py").write_text(KERNEL)

    def start(*kinds, **options):
        environment = {**os.environ, "CSE_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, tmp_path / "doubling.py", *kinds]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, **options)

    return start


def printed(process):
    return process.communicate()[0].split()


def test_two_signatures_compiled_at_once_and_then_damaged(start, tmp_path):
    assert list(map(printed, [start("int"), start("float")])) == [["6", "0"], ["0.5", "0"]]
    assert printed(start("int", "float")) == ["6", "0.5", "2"]
    for folder in tmp_path.glob("compiled/kernels/*"):
        short, garbled = folder.iterdir()
        short.write_bytes(short.read_bytes()[:100])
        garbled.write_bytes(garbled.read_bytes().replace(b"ELF", b"FLE").replace(b"double", b"treble"))
    assert printed(start("int", "float")) == ["6", "0.5", "0"]
    assert printed(start("int", "float")) == ["6", "0.5", "2"]


def test_a_full_disk_only_costs_a_compilation(start, tmp_path):
    resource = pytest.importorskip("resource")
    process = start("int", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    assert printed(process) == ["6", "0"] and not list(tmp_path.glob("compiled/kernels/*/*"))


CALLER = """
import sys
import numba
from cse.runtime.native.jit import kernel

@kernel
def twice(function, value):
    return function(function(value))

if __name__ == "__main__":
    function = numba.cfunc("f8(f8)")({"next": lambda t: t + 1, "square": lambda t: t * t}[sys.argv[1]])
    print(twice(function, 3.0), sum(twice.stats.cache_hits.values()))
"""


def test_one_cached_kernel_serves_every_cfunc_of_a_signature(start, tmp_path):
    (tmp_path / "doubling.py").write_text(CALLER)
    assert printed(start("next")) == ["5.0", "0"]
    assert printed(start("square")) == ["81.0", "1"]


CLOSURES = """
import sys
import numpy as np
from cse.runtime.native.jit import kernel
from cse.runtime.native.simd import load, total

@kernel
def added(rows):
    return total(load(rows, 0, 0) + load(rows, 0, 0)), np.zeros(1)

@kernel
def multiplied(rows):
    return total(load(rows, 0, 0) * load(rows, 0, 0)), np.zeros(1)

@kernel
def both(rows):
    return added(rows)[0], multiplied(rows)[0]

if __name__ == "__main__":
    print(*(globals()[name](np.full((1, 16), 3.0)) for name in sys.argv[1:]), sep=";")
"""


def test_callees_compiled_by_different_processes_stay_apart(start, tmp_path):
    """The sum and the product of vectors are closures of one function."""
    (tmp_path / "doubling.py").write_text(CLOSURES)
    assert [printed(start(name))[0] for name in ("added", "multiplied")] == ["(96.0,", "(144.0,"]
    assert start("both", "added").communicate()[0] == "(96.0, 144.0);(96.0, array([0.]))\n"
