import os
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def reference_data():
    """The folder of real data that may not ship with the project."""
    folder = os.environ.get("HALENGINE_REFERENCE_DATA")
    if not folder:
        pytest.skip("HALENGINE_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture
def nhefs():
    return pd.read_csv(ROOT / "data" / "nhefs" / "nhefs.csv")
