"""Machines unlike this one: containers, other builds of BLAS and LAPACK, and mounts without modes."""

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import cse
from cse.runtime import cache
from cse.runtime.core import memory
from cse.runtime.core.problem import Job
from cse.runtime.linear import lapack
from cse.runtime.parallel import scheduler, threads
from cse.runtime.parallel.workers import Workers, gathered

MIB = 1 << 20
V2 = "memory.max", "memory.current", "anon 5\nactive_file {0}\ninactive_file {0}\n"
V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file {0}\ntotal_inactive_file {0}\n"


@pytest.fixture
def confine(tmp_path, monkeypatch):
    """`groups` has the limit, the usage and the cached files of each folder, in MiB."""

    def write(files, own, root, groups):
        kind, line = ("cgroup2", f"0::{own}") if files is V2 else ("cgroup", f"4:memory:{own}\n0::/")
        (tmp_path / "cgroup").write_text(f"5:cpu,cpuacct:/elsewhere\n{line}\n")
        (tmp_path / "mountinfo").write_text(
            f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:9 {root} {tmp_path}/fs rw shared:4 - {kind} {kind} rw\n"
        )
        for name, (limit, usage, cached) in groups.items():
            (folder := tmp_path / "fs" / name).mkdir(parents=True, exist_ok=True)
            unlimited = "max" if files is V2 else 2**63 - 4096
            (folder / files[0]).write_text(f"{limit * MIB if limit else unlimited}\n")
            (folder / files[1]).write_text(f"{usage * MIB}\n")
            (folder / "memory.stat").write_text(files[2].format(cached * MIB // 2))

    monkeypatch.setattr(memory, "PROCESS", tmp_path, raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=9000 * MIB))
    return write


@pytest.mark.parametrize("files", [V2, V1], ids=["v2", "v1"])
@pytest.mark.parametrize(
    ("own", "root", "groups", "free"),
    [
        ("/", "/", {"": (300, 200, 50)}, 150),
        ("/docker/abc", "/docker/abc", {"": (300, 200, 0)}, 100),
        (
            "/job/step/task",
            "/",
            {"job": (500, 450, 20), "job/step": (400, 9, 0), "job/step/task": (0, 9, 0)},
            70,
        ),
        ("/job", "/", {"job": (100, 101, 0)}, 0),
        ("/job", "/", {"job": (0, 100, 0), "other": (10, 5, 0)}, 9000),
    ],
)
def test_free_memory_is_that_of_the_tightest_cgroup(confine, files, own, root, groups, free):
    confine(files, own, root, groups)
    assert memory.available() == free * MIB


def test_a_container_too_small_gives_a_limit_error(confine):
    assert memory.available() == 9000 * MIB
    confine(V2, "/", "/", {"": (200, 100, 0)})
    with pytest.raises(cse.LimitError, match=r"0\.1 GiB is free"):
        cse.statistic(np.random.default_rng(0).normal(size=(5, 4500)))


class SharedBlas:
    user_api, prefix, filepath, num_threads = "blas", "libblas", "blas", 4

    def set_num_threads(self, count):
        self.num_threads = count

    def info(self, **_):
        return {name: getattr(self, name) for name in ("user_api", "prefix", "filepath", "num_threads")}


class PerThreadBlas(SharedBlas, threading.local):
    """As MKL and OpenMP builds are."""


def use_blas(monkeypatch, *libraries):
    controller = ThreadpoolController().select(user_api="none")
    controller.lib_controllers = list(libraries)
    monkeypatch.setattr(threads, "_blas", lambda: controller)


@pytest.mark.parametrize("kind", [SharedBlas, PerThreadBlas])
def test_the_limit_on_blas_reaches_every_thread(kind, monkeypatch):
    use_blas(monkeypatch, blas := kind())

    def look(*_):
        return blas.num_threads, threads.allowed()

    with ThreadPoolExecutor(1) as pool:
        seen = gathered(Workers(pool, 2), look, [(1,), (2,)])
        assert pool.submit(look).result() == (4, 4)
    seen += scheduler.run_all(look, [SimpleNamespace(size=9)] * 3, Job(1e-6))
    with threads.single_threaded_blas(), threads.ThreadPool(2) as pool:
        seen += [pool.submit(look).result(), threads.interruptibly(look)]
    assert seen == [(1, 1)] * 7 and look() == (4, 4)


def test_without_a_known_blas_every_core_is_used(monkeypatch):
    use_blas(monkeypatch)
    monkeypatch.setattr(threads, "cores", lambda: 8)
    for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    assert threads.allowed() == 8
    assert scheduler.run_all(lambda *_: threads.allowed(), [SimpleNamespace(size=9)] * 2, Job(1e-6)) == [
        1,
        1,
    ]
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "3")
    assert threads.allowed() == 3


@pytest.mark.parametrize("integer", [ctypes.c_int32, ctypes.c_int64])
@pytest.mark.parametrize("info", [0, 7])
def test_lapack_may_have_integers_of_either_width(integer, info, monkeypatch):
    seen = []

    def dpotrf(triangle, size, _, stride, status):
        seen.extend(
            [
                ctypes.string_at(triangle.data, 1),
                *(integer.from_address(p.data).value for p in (size, stride)),
            ]
        )
        if info:
            integer.from_address(status.data).value = info

    monkeypatch.setattr(lapack, "_dpotrf", dpotrf)
    logdet = lapack.cholesky.py_func(np.eye(70))
    assert seen == [b"U", 70, 70] and np.isnan(logdet) == bool(info)


def refuse(*_):
    raise PermissionError


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX owners and modes")
@pytest.mark.parametrize("chmod", [lambda *_: None, refuse], ids=["ignored", "refused"])
@pytest.mark.parametrize(("mode", "is_used"), [(0o777, False), (0o755, True)])
def test_a_cache_on_a_mount_without_modes(chmod, mode, is_used, tmp_path, monkeypatch):
    (kernels := tmp_path / "compiled" / "kernels").mkdir(parents=True)
    kernels.parent.chmod(mode)
    monkeypatch.setenv("CSE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Path, "chmod", chmod)
    folder = cache.cache_folder.__wrapped__()
    assert (folder == kernels.parent) == is_used and not folder.stat().st_mode & 0o022 and kernels.exists()
