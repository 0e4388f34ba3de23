from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture
def shared():
    """The folder of real data that may sit beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("no real data beside the checkout")
    return SHARED
