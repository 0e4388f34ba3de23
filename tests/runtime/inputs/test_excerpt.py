"""The part of a dense input that a worker gets."""

import numpy as np
import pytest

from cse.runtime.core.layout import Blocks
from cse.runtime.inputs.stored import Excerpt


@pytest.mark.parametrize("space", [(9, 9), (3, 9, 9)])
def test_parts_of_blocks_read_as_they_do_from_the_input(space):
    x = np.random.default_rng(0).normal(size=space)
    at = Blocks.square(space, np.array([1, 4, 5, 8, 0, 2, 7]), np.array([4, 3]))
    excerpt = Excerpt(at, at.take(x))
    for part in (at, at.part(1, 2), at.diagonal, Blocks.tile(space, np.array([4, 5]), np.array([4, 5, 8]))):
        assert np.array_equal(excerpt.take(part), part.take(x))
