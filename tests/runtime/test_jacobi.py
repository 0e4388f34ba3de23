"""Warm Jacobi rotations, against LAPACK."""

import numpy as np
import pytest

from cse.runtime.linear.subspaces import Subspace


def symmetric(size, random):
    noise = random.normal(size=(size, size))
    return (noise + noise.T) / np.sqrt(size)


@pytest.mark.parametrize("size", [1, 2, 17, 40, 77])
@pytest.mark.parametrize("unit", [1e-8, 1.0])
def test_following_finds_the_leading_pairs_of_a_moved_matrix(size, unit):
    random, used = np.random.default_rng(size), min(size, 2)
    spikes = 3 * random.normal(size=(size, 3)) / np.sqrt(size)
    matrix = unit * (symmetric(size, random) + spikes @ spikes.T)
    subspace = Subspace.of(matrix, True, used)
    matrix += 0.3 * unit * symmetric(size, random)
    for _ in range(60):
        subspace.follow(matrix, used)
    vectors, values = subspace.left, subspace.values[:used]
    assert values / unit == pytest.approx(np.linalg.eigvalsh(matrix / unit)[::-1][:used], abs=1e-10)
    assert np.abs(matrix @ vectors[:, :used] - vectors[:, :used] * values).max() < 1e-8 * unit
    assert vectors.T @ vectors == pytest.approx(np.eye(vectors.shape[1]), abs=1e-12)


@pytest.mark.parametrize("size", [5, 50])
@pytest.mark.parametrize("value", [0.0, -2.0])
def test_tied_values_keep_the_vectors_orthonormal(size, value):
    subspace = Subspace.of(symmetric(size, np.random.default_rng(0)), True, 2)
    subspace.follow(value * np.eye(size), 2)
    assert subspace.values == pytest.approx(value)
    assert subspace.left.T @ subspace.left == pytest.approx(np.eye(len(subspace.values)), abs=1e-12)
