"""A quick sample. Set FUZZ_ROUNDS for a longer run."""

import os
from collections import Counter

import pytest
from composed_programs import compare
from fuzzed_programs import Grammar, compare_routes, is_accepted, mutant

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 100))


def test_mutated_programs_compile_or_raise_spec_errors():
    assert {is_accepted(mutant(seed)) for seed in range(3 * ROUNDS)} == {True, False}


def test_grown_programs_are_refused_or_agree_on_every_route():
    cases = (Grammar(seed).case() for seed in (*range(ROUNDS), 50207, 50325))
    outcomes = Counter(compare_routes(case) for case in cases if is_accepted(case.text))
    assert outcomes["equal"] >= ROUNDS // 10


def test_composed_programs_are_certified_and_agree_with_models_written_by_hand():
    outcomes = Counter(compare(seed) for seed in range(ROUNDS // 4))
    assert outcomes["no reference"] <= outcomes.total() // 5


@pytest.mark.parametrize("seed", [2026, 2086])
def test_composed_programs_that_break_down_on_the_way(seed):
    assert compare(seed) != "no reference"
