"""Files as people save them, read with a plain read_csv."""

import io

import pandas as pd
import polars as pl
import pytest

from imc_prob import Data
from imc_prob._data import records_of

RATINGS = "user,film,stars\n0,7,1.5\n1,7,2\n2,9,3\n1,9,\n"
USERS = "user,age,city,joined\n2,1.5,Oslo,2020-01-25\n0,,Bern,2020-02-01\n1,40,Oslo,2021-03-04\n"

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=[pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
def read(request, build):
    def read(*texts):
        ratings, users = (request.param(io.BytesIO(text.encode())) for text in texts)
        return build(ratings, row_features=users)

    return read


def add_empty_lines(text):
    return text + ("," * text.split("\n")[0].count(",") + "\n") * 2


def add_index(text):
    return "".join(f"{k - 1 if k else ''},{line}\n" for k, line in enumerate(text.splitlines()))


def respell_dates(first, second, third):
    return lambda text: (
        text.replace("2020-01-25", first).replace("2020-02-01", second).replace("2021-03-04", third)
    )


@pytest.mark.parametrize(
    "change",
    [
        add_empty_lines,
        add_index,
        lambda text: text.replace("user,", " User ,").replace("stars", "STARS"),
        lambda text: text.replace(",", ", "),
        lambda text: text.replace("\n", ",\n"),
        lambda text: text.replace(",,", ",-,").replace(",\n", ",n/a\n"),
        lambda text: text.replace("40,Oslo", "40,Oslo "),
        respell_dates("25/01/2020", "01/02/2020", "04/03/2021"),
        respell_dates("1/25/20", "2/1/20", "3/4/21"),
        respell_dates("25.01.2020", "1.2.2020", "2021-03-04"),
        respell_dates("25-Jan-20", '"Feb 1, 2020"', "2021/3/4 00:00"),
    ],
)
def test_the_result_is_that_of_the_clean_files(read, change):
    assert (
        records_of(read(change(RATINGS), change(USERS))).fingerprint()
        == records_of(read(RATINGS, USERS)).fingerprint()
    )


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace(",", ";"), "sep=';'"),
        (lambda text: text.replace(",", "\t"), r"sep='\\t'"),
        (lambda text: f"Survey{',' * text.split()[0].count(',')}\n{text}", "above the header"),
        (lambda text: text.replace("1.5", '"1,5"'), "'1,5'.*decimal=','"),
    ],
)
def test_the_cause_is_named(read, which, change, message):
    texts = [RATINGS, USERS]
    texts[which] = change(texts[which])
    with pytest.raises(ValueError, match=message):
        read(*texts)


def test_a_bare_title_that_pandas_turns_into_an_index(build):
    with pytest.raises(ValueError, match="above the header"):
        build(pd.read_csv(io.StringIO("Survey\n" + RATINGS)))


def test_ids_saved_as_an_unnamed_index(read):
    saved = USERS.removeprefix("user")
    assert (
        records_of(read(RATINGS, saved)).fingerprint()
        == records_of(read(RATINGS, USERS)).fingerprint()
    )


def test_a_longer_title_is_counted(read):
    with pytest.raises(ValueError, match="skiprows=2"):
        read("Survey,,\nof 2020,,\n" + RATINGS, USERS)


@pytest.mark.parametrize("reader", [pd.read_csv, pl.read_csv])
def test_empty_lines_among_cells_are_skipped(read, reader):
    data = read(RATINGS, USERS)
    cells = records_of(data).cells(
        reader(io.BytesIO(add_empty_lines(RATINGS).encode())), with_values=True
    )
    assert list(cells.rows.position[cells.rows.index]) == [0, 1, 2, 1]
    assert list(cells.cols.position[cells.cols.index]) == [0, 0, 1, 1]


def test_a_date_s_spellings_are_not_merged_by_a_guess(with_ids):
    with pytest.raises(ValueError, match="spelling: '2024-01-14', '14 Jan 2024'"):
        with_ids(["2024-01-14", "14 Jan 2024", "2024-01-15"])
    assert with_ids(["01/02/2024", "02/01/2024"]).shape[0] == 2


def test_a_wide_file_s_empty_lines_and_ids():
    text = "site,a,b\n" + "".join(f"{k},1,{k % 3}\n" for k in range(10, 20))
    clean, gapped = (
        Data.from_matrix(pd.read_csv(io.StringIO(each), index_col=0))
        for each in (text, add_empty_lines(text))
    )
    assert records_of(gapped).fingerprint() == records_of(clean).fingerprint()
    with pytest.raises(ValueError, match=r"'site'.*looks like ids"):
        Data.from_matrix(pd.read_csv(io.StringIO(text)))


def test_trailing_commas_that_the_header_lacks(build):
    text = "user,film,stars,week\nann,7,1,2,\nbo,7,2,3,\n"
    with pytest.raises(ValueError, match="trailing commas"):
        build(pd.read_csv(io.StringIO(text)))
