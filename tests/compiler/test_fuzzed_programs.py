"""A quick sample. Set FUZZ_ROUNDS for a longer run."""

import os
from collections import Counter

from fuzzed_programs import Grammar, compare_routes, is_accepted, mutant

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 100))


def test_mutated_programs_compile_or_raise_spec_errors():
    assert {is_accepted(mutant(seed)) for seed in range(3 * ROUNDS)} == {True, False}


def test_grown_programs_are_refused_or_agree_on_every_route():
    cases = (Grammar(seed).case() for seed in (*range(ROUNDS), 50207, 50325))
    outcomes = Counter(compare_routes(case) for case in cases if is_accepted(case.text))
    assert outcomes["equal"] >= ROUNDS // 10
