import os
from pathlib import Path

import duckdb
import numpy as np
import pytest
from postgres_server import postgres  # noqa: F401  (a fixture)

import duckboot

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# The tests start some hundred programs, and each would compile every module anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Run the slow tests too.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("slow"):
        pytest.skip("it is slow, and runs with --slow")


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture
def con():
    with duckdb.connect() as connection:
        yield duckboot.register(connection)


@pytest.fixture
def real():
    """The folder of real data sets, which is not part of the project."""
    if not DATA.is_dir():
        pytest.skip("the reference data is absent")
    return DATA
