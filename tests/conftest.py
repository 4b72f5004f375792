from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets and reference values, which is kept beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the real data sets (../shared) are not on this machine")
    return SHARED
