import gc
from pathlib import Path

import pytest

from cse.compiler.extensions import registry

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_collection_finish():
    """Searching all the imported libraries for garbage, again and again, takes a tenth of the time."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


@pytest.fixture
def shared():
    """The folder of real data that may sit beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("no real data beside the checkout")
    return SHARED


@pytest.fixture(autouse=True, scope="module")
def built_in_slope():
    """The examples register a `slope`, which must not hide the built-in one from later files."""
    yield
    registry.SETS.pop("slope", None)
