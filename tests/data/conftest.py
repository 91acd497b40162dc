import numpy as np
import pandas as pd
import pytest

from imc_prob._data import Data


@pytest.fixture
def ratings():
    return pd.DataFrame(
        {
            "user": ["bo", "ann", "cy", "ann", "dee", "bo"],
            "film": [10, 7, 7, 10, 9, 9],
            "stars": [1.0, 2.5, 3.0, 4.0, 5.0, 0.0],
        }
    )


@pytest.fixture
def users():
    """Eve and Flo have no ratings, and only Flo lives in Lima."""
    return pd.DataFrame(
        {
            "user": ["ann", "bo", "cy", "dee", "eve", "flo"],
            "age": [20.0, 30.0, 40.0, 70.0, 50.0, 60.0],
            "city": ["Oslo", "Bern", "Oslo", "Bern", "Oslo", "Lima"],
        }
    )


@pytest.fixture
def build(ratings):
    def build(table=ratings, **options):
        return Data(table, row="user", col="film", value="stars", **options)

    return build


@pytest.fixture
def data(build, users):
    return build(row_features=users)


@pytest.fixture
def with_ids():
    """Data with one observation for each row id."""

    def with_ids(ids, feature_ids=None):
        table = pd.DataFrame({"row": ids, "col": 0, "value": np.arange(len(ids))})
        if feature_ids is None:
            return Data(table)
        features = pd.DataFrame({"row": feature_ids, "x": np.arange(len(feature_ids))})
        return Data(table, row_features=features)

    return with_ids
