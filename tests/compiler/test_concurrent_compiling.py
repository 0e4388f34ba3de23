"""Threads that compile at once must take turns in sympy, or a module can come out wrong and be cached."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from cse.compiler import driver
from cse.dsl.sources import library_path, read_source


def test_proofs_do_not_overlap(monkeypatch):
    source, make_plan = read_source(library_path("lasso")), driver.make_plan
    expected = driver.compile_source(source, None, None).module
    meeting, met = threading.Barrier(2), []

    def waiting_for_company(program):
        with contextlib.suppress(threading.BrokenBarrierError):
            met.append(meeting.wait(timeout=0.5))
        return make_plan(program)

    monkeypatch.setattr(driver, "make_plan", waiting_for_company)
    with ThreadPoolExecutor(2) as pool:
        modules = list(pool.map(lambda _: driver.compile_source(source, None, None).module, range(2)))
    assert met == [] and modules == [expected] * 2
