import pandas as pd
import pytest

from classifyd import Client
from tests.uploads import PENGUINS


@pytest.fixture
def api(server):
    with Client(server.url, warn=False) as api:
        yield api


@pytest.fixture
def penguins():
    return pd.read_csv(PENGUINS)
