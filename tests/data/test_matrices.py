"""Wide files as people save them, and sparse matrices in every format."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from imc_prob._data import Data, records_of

pytestmark = pytest.mark.filterwarnings("error")
WIDE = "site,2021,2022,2023,2024\nnorth,3.5,4,1,7\nsouth,0,2,5,2\neast,1,1,2,9\n"
STORED = sparse.coo_array(([1.0, 2.0, 3.0], ([0, 1, 3], [0, 3, 2])), shape=(4, 4))


def read(text):
    return pd.read_csv(io.StringIO(text), index_col=0)


@pytest.mark.parametrize("ending", [",\n", ",,\n"])
def test_trailing_commas_change_nothing(ending):
    clean, found = (Data.from_matrix(read(t)) for t in (WIDE, WIDE.replace("\n", ending)))
    assert found.shape == (3, 4)
    assert records_of(found).fingerprint() == records_of(clean).fingerprint()
    text = WIDE.replace("site", "row").replace("\n", ending)
    assert Data.from_matrix(pl.read_csv(text.encode())).shape == (3, 4)


def test_trailing_commas_that_the_header_lacks():
    with pytest.raises(ValueError, match=r"trailing commas.*index_col=False"):
        Data.from_matrix(read(WIDE.replace("\n", ",\n").replace(",\n", "\n", 1)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Survey,,,,\n" + WIDE, "title"),
        ("Survey,spring,,,\n,,,,\n" + WIDE, "title"),
        (WIDE.replace(",", ";"), "sep=';'"),
        (WIDE.replace(",", ";").replace(".", ","), "sep=';'.*decimal=','"),
        (WIDE.replace(",", "\t"), r"sep='\\t'"),
        (WIDE + "Total,4.5,7,8,18\n", "row 'Total' holds the totals"),
        (WIDE + "GRAND TOTAL:,4.5,7,8,18\n", "holds the totals"),
        (WIDE.replace("3.5", "<5"), "censored="),
    ],
)
def test_the_cause_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        Data.from_matrix(read(text))


def test_a_bare_title_that_pandas_turns_into_an_index():
    with pytest.raises(ValueError, match="title"):
        Data.from_matrix(pd.read_csv(io.StringIO("Survey\n" + WIDE)))


def test_totals_before_other_summaries():
    wide = read(WIDE)
    total, richness = wide.sum(axis=1), (wide > 2).sum(axis=1)
    with pytest.raises(ValueError, match="column 'Total' holds the totals"):
        Data.from_matrix(wide.assign(Total=total, Richness=richness))
    with pytest.raises(ValueError, match="column 'Avg' holds the totals"):
        Data.from_matrix(wide.assign(Avg=wide.mean(axis=1)))
    counts = pd.DataFrame(np.arange(15).reshape(5, 3), columns=list("abc"))
    with pytest.raises(ValueError, match="column 'Abundance' holds the totals"):
        Data.from_matrix(counts.assign(Abundance=counts.sum(axis=1), Richness=3))


def test_totals_in_other_forms():
    wide = read(WIDE)
    with pytest.raises(ValueError, match="column 'All' holds the totals"):
        Data.from_matrix(wide.assign(All=wide.sum(axis=1)))
    with pytest.raises(ValueError, match="column 'Mean' holds the totals"):
        Data.from_matrix(wide.assign(Mean=wide.mean(axis=1)))
    with pytest.raises(ValueError, match="row 'Yhteensä' holds the totals"):
        Data.from_matrix(read(WIDE + "Yhteensä,4.5,7,8,18\n"))
    with pytest.raises(ValueError, match="'Total' holds the totals"):
        Data({"row": ["a", "b", "Total"], "col": 0, "value": [1, 2, 3]})
    assert Data.from_matrix(wide.rename(columns={"2024": "Total N"})).n_observed == 12


@pytest.mark.parametrize(
    "matrix",
    [
        *(STORED.asformat(name) for name in ("dok", "lil", "csc")),
        sparse.dok_matrix(STORED),
        STORED.tobsr(blocksize=(1, 1)),
        pd.DataFrame(STORED.toarray()).replace(0, np.nan).astype(pd.SparseDtype(float)),
    ],
)
def test_stored_values_alone_are_observed(matrix):
    found = Data.from_matrix(matrix).to_frame().sort_values("value").to_dict("list")
    assert found == {"row": [0, 1, 3], "col": [0, 3, 2], "value": [1, 2, 3]}


@pytest.mark.parametrize(
    "matrix",
    [
        STORED.todia(),
        STORED.tobsr(blocksize=(2, 2)),
        pd.DataFrame(STORED.toarray()).astype(pd.SparseDtype(float, 0.0)),
    ],
)
def test_zeros_that_may_be_padding_are_refused(matrix):
    with pytest.raises(ValueError, match=r"padding|an observed value or none"):
        Data.from_matrix(matrix)


def test_full_diagonals_and_features_in_any_format():
    data = Data.from_matrix(sparse.eye_array(4, k=1), row_features=STORED.todok())
    assert data.n_observed == 3
    assert (records_of(data).rows.features == STORED.toarray()[:3]).all()


@pytest.mark.parametrize("shape", [(10**12, 3), (3, 10**12)])
def test_an_absurd_size_is_refused_with_the_estimate(shape):
    huge = sparse.coo_array(([1.0], ([0], [0])), shape=shape)
    with pytest.raises(ValueError, match=r"1,000,000,000,000.*GB"):
        Data.from_matrix(huge)
    with pytest.raises(ValueError, match=r"row_features.*GB"):
        Data.from_matrix(np.eye(3), row_features=huge)


@pytest.mark.parametrize(
    ("name", "ids"), [("site_id", [70, 12, 31]), ("site", [3, 1, 2, 8, 5, 4, 7, 6])]
)
def test_ids_left_among_the_values_are_refused(name, ids):
    with pytest.raises(ValueError, match=f"{name!r}.*looks like ids"):
        Data.from_matrix(pl.DataFrame({name: ids, "a": 0.5}))
    assert Data.from_matrix(pl.DataFrame({name: ids, "a": 0.5}), real=name).shape[1] == 2


@pytest.fixture
def clinic():
    pain = pd.Categorical(["none", "mild", "bad"] * 4, ["none", "mild", "bad"], ordered=True)
    columns = {"crp": [np.nan, *np.arange(11) / 2], "smoker": ["Yes", "No"] * 6, "pain": pain}
    return pd.DataFrame(columns, index=[*"lkjihgfedcba"])


def test_a_measure_may_not_predict_itself(clinic):
    copies = "row_features repeats the matrix's column 'crp', 'smoker', 'pain'.*real="
    with pytest.raises(ValueError, match=copies):
        Data.from_matrix(clinic, row_features=clinic[::-1].assign(age=range(12)))
    long = clinic.rename_axis("row").reset_index().melt("row", ["crp", "smoker"], "col")
    with pytest.raises(ValueError, match="column 'crp', 'smoker', so"):
        Data(long, row_features=clinic)
    with pytest.raises(ValueError, match="col_features repeats the matrix's row 'crp'"):
        Data.from_matrix(clinic[["crp"]].T, col_features=clinic)
    polars = pl.DataFrame({"a": [0.5, 1.5, 3.0] * 4, "b": [1, 2] * 6})
    with pytest.raises(ValueError, match="column 'b'"):
        Data.from_matrix(polars, row_features=polars[["b"]])
    wide = pd.DataFrame(np.random.default_rng(0).poisson(2.0, (12, 300)) * 1.0)
    with pytest.raises(ValueError, match="column '0', '1'"):
        Data.from_matrix(wide, row_features=wide.astype(pd.SparseDtype(float, 0)))
    assert Data.from_matrix(clinic, row_features=clinic, real=list(clinic)).shape == (12, 3)


def test_a_feature_may_share_a_name_or_a_few_values_with_a_measure(clinic):
    Data.from_matrix(clinic, row_features=clinic[::-1].set_axis(clinic.index))
    Data.from_matrix(clinic[:4], row_features=clinic)
    flat = clinic.assign(crp=1.0, smoker=[1, 1, *[0] * 10], pain=[*"ab"] * 6)
    Data.from_matrix(flat.assign(pain=range(12)), row_features=flat)


def test_the_mistakes_of_a_wide_table_name_their_fixes(clinic):
    with pytest.raises(ValueError, match=r"'Yes' and 'no' are read.*row_features="):
        Data.from_matrix(clinic.assign(smoker=[*"YN"] * 6))
    with pytest.raises(TypeError, match="row_features takes a table"):
        Data.from_matrix(clinic, row_features=["age", "sex"])
    with pytest.raises(ValueError, match=r"no column 'row'.*Data\.from_matrix"):
        Data(clinic)
