import pickle

import pytest
from language_helpers import estimator, read

from cse.errors import SpecError


def chain(first, step, length):
    """Named sets `s0` to `s{length}`, each made from the one before, and an estimator that uses the last."""
    steps = (f"set s{level + 1}(r) = {step.replace('@', f's{level}')}\n" for level in range(length))
    return f"set s0(r) = {first}\n{''.join(steps)}{estimator(f's{length}(lam)')}"


def outputs(step, length):
    steps = (f"output o{level + 1} = {step.replace('@', f'o{level}')}\n" for level in range(length))
    return estimator(extra="output o0 = theta\n" + "".join(steps))


OVERSIZED = {
    "parentheses": (estimator(generator="(" * 5000 + "0" + ")" * 5000), "levels deep"),
    "operators": (estimator(generator="+".join(["lam"] * 5000)), "levels deep"),
    "signs": (estimator(generator="-" * 5000 + "lam"), "levels deep"),
    "set chain": (chain("z <= r", "@(r)", 2000), "levels deep"),
    "argument chain": (chain("z <= r", "@(-(-(-(-r))))", 30), "levels deep"),
    "set doubling": (chain("z <= r", "@(r) + @(r)", 25), "terms"),
    "argument doubling": (chain("z <= r", "@(r + r)", 25), "terms"),
    "output doubling": (outputs("@ + @", 40), "terms"),
    "output chain": (outputs("-@", 80), "levels deep"),
    "comparisons": (estimator(" <= ".join(["z"] * 6000)), "terms"),
    "indices": (estimator(" + ".join(f"z[i{k}]" for k in range(20)) + " <= 1"), "indices"),
    "nested powers": (estimator(generator="((lam^50)^50)^50"), "exponents"),
    "exponentials": (estimator(generator="exp(exp(exp(9)))"), "too large"),
    "literal": (estimator(generator="1e999999999"), "too large"),
    "tiny literal": (estimator(generator="1e-999999999"), "too small"),
    "digits": (estimator(generator="9" * 5000), "characters"),
    "offset": (estimator("z[i+1e30] <= 1"), "subscript"),
    "file": (" " * 300_000, "limit"),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_limits_give_a_short_message(name):
    text, cause = OVERSIZED[name]
    with pytest.raises(SpecError, match=cause) as caught:
        read(text)
    assert max(map(len, str(caught.value).splitlines())) < 200


def test_a_program_near_the_depth_limit_can_be_hashed_and_pickled():
    program = read(estimator(generator="abs(" * 60 + "lam" + ")" * 60))["e"]
    assert hash(pickle.loads(pickle.dumps(program))) == hash(program)
