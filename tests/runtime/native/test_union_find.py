import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cse.runtime.native.partitions import renumber
from cse.runtime.native.union_find import connected, kruskal


def scipy_labels(size, first, second):
    return connected_components(coo_array((np.ones(len(first)), (first, second)), (size, size)))[1]


@pytest.mark.parametrize("edges", [0, 20, 200])
def test_every_merge_fills_consecutive_places_from_its_root(edges):
    first, second = np.random.default_rng(edges).integers(40, size=(2, edges))
    labels = scipy_labels(40, first, second)
    assert np.array_equal(connected(40, first, second), labels)
    merges, places = kruskal(40, first, second)
    assert len(merges) == 39 - labels.max() and sorted(places) == list(range(40))
    for edge, root, other, size in merges:
        so_far = scipy_labels(40, first[: edge + 1], second[: edge + 1])
        assert so_far[root] == so_far[other] == so_far[first[edge]]
        assert sorted(places[so_far == so_far[root]]) == list(range(places[root], places[root] + size))


@pytest.mark.parametrize(
    "labels",
    [[], [3, 1, 3, 0], [-1, 5, -1], [10**15, 2, 2], ["b", "a", "b"], [0.5, 0.25], [True, False, True]],
)
def test_labels_are_numbered_by_first_appearance(labels):
    distinct = list(dict.fromkeys(labels))
    numbers, firsts = renumber(np.array(labels))
    assert numbers.tolist() == [distinct.index(label) for label in labels]
    assert firsts.tolist() == [labels.index(label) for label in distinct]
