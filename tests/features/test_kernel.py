import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import imc_prob as ip
from imc_prob._data import records_of
from imc_prob.features import Kernel, _kernel, _similarities

IDS = [f"r{k:02}" for k in range(12)]
SEEN = pd.DataFrame({"row": IDS[:9] * 2, "col": [0] * 9 + [1] * 9, "value": np.arange(18.0)})


def similarity(n=12, length=1.0):
    points = np.random.default_rng(0).normal(size=(n, 2))
    ids = IDS if n == 12 else list(range(n))
    distance = np.linalg.norm(points[:, None] - points, axis=2)
    return pd.DataFrame(3 * np.exp(-distance / length), ids, ids)


def rows_of(kernel, seen=SEEN):
    return records_of(ip.Data(seen, row_features=Kernel(kernel))).rows


def all_seen(n):
    return pd.DataFrame({"row": range(n), "col": 0, "value": 1.0})


def test_cold_ids_get_the_gaussian_process_s_conditional():
    k = similarity().to_numpy() / 3
    rows = rows_of(similarity())
    values, found = rows.bases[0].values, rows.lookup(IDS[::-1])
    assert list(found.ids) == list(rows.listed_ids) == IDS
    assert rows.features is None
    assert rows.bases[0].note is None
    assert_allclose(values.T @ values, np.diag(np.linalg.eigvalsh(k[:9, :9])[::-1]), atol=1e-12)
    assert_array_equal(found.bases[0].values[:9], values)
    assert_allclose(found.bases[0].values @ values.T, k[:, :9], atol=1e-12)
    variance = np.diag(k[9:, 9:] - k[9:, :9] @ np.linalg.solve(k[:9, :9], k[:9, 9:]))
    assert_allclose(found.bases[0].leftover, [0] * 9 + list(variance), atol=1e-12)


@pytest.mark.parametrize(
    "part", [np.s_[9:, :9], np.s_[9:, :], np.s_[:, :], np.s_[::-1, 8::-1], np.s_[8:, :9]]
)
def test_new_lines_give_what_listing_them_gives(part):
    k = similarity()
    listed, rows = rows_of(k).lookup(IDS), rows_of(k.iloc[:9, :9])
    for new in (k.iloc[part], k.iloc[part].reset_index(names="row")):
        found = rows.lookup(IDS, Kernel(new))
        assert_allclose(found.bases[0].values[found.index], listed.bases[0].values, atol=1e-12)
        assert_allclose(found.bases[0].leftover[found.index], listed.bases[0].leftover, atol=1e-12)
        assert sorted(rows.predictable_ids(Kernel(new))) == IDS


def test_the_form_and_the_order_of_a_kernel_change_nothing(monkeypatch):
    k, rng = similarity(), np.random.default_rng(1)
    clean = records_of(ip.Data(SEEN, row_features=Kernel(k))).fingerprint()
    monkeypatch.setattr(_similarities, "_BLOCK", 60)
    shuffled = k.iloc[rng.permutation(12), rng.permutation(12)]
    labelled = shuffled.reset_index(names="gene")
    polars = pl.DataFrame({name: labelled[name].tolist() for name in labelled})
    for form in (shuffled, labelled, polars, polars.lazy(), k.reset_index(drop=True)):
        assert records_of(ip.Data(SEEN, row_features=[Kernel(form)])).fingerprint() == clean
    other = ip.Data(SEEN, row_features=Kernel(similarity(length=2.0)))
    assert records_of(other).fingerprint() != clean


def test_numbers_as_labels_survive_a_file(tmp_path):
    ids = [7, 3, 11]
    k = pd.DataFrame(similarity().to_numpy()[:3, :3].round(3), ids, ids)
    seen = pd.DataFrame({"row": ids, "col": 0, "value": 1.0})
    k.rename_axis("taxon").to_csv(path := tmp_path / "k.csv")
    for read in (pd.read_csv(path), pd.read_csv(path, index_col=0), pl.read_csv(path)):
        assert_allclose(rows_of(read, seen).bases[0].values, rows_of(k, seen).bases[0].values)


def test_an_untidy_file_gives_the_clean_kernel():
    k = similarity().round(3)
    text, named = k.to_csv(lineterminator="\n"), k.reset_index(names="row")
    for untidy in (
        text.replace("\n", ",\n"),
        text + "," * 12 + "\n",
        named.to_csv(),
        named.iloc[:, ::-1].to_csv(index=False),
    ):
        for read in (pd.read_csv, pl.read_csv):
            assert_array_equal(
                rows_of(read(io.StringIO(untidy))).bases[0].values, rows_of(k).bases[0].values
            )
    with pytest.raises(ValueError, match=r"fused into one.*sep=';'"):
        rows_of(pd.read_csv(io.StringIO(k.to_csv(sep=";"))))


def test_a_new_line_may_be_a_series_or_have_a_number_as_its_label():
    k = similarity(6)
    rows, listed = rows_of(k.iloc[:5, :5], all_seen(5)), rows_of(k, all_seen(5)).lookup([5])
    for new in (k.loc[5], k.iloc[5:, :5].reset_index(names="id")):
        assert_allclose(rows.lookup([5], Kernel(new)).bases[0].values, listed.bases[0].values)


def test_a_kernel_without_labels_follows_the_matrix():
    k, order = similarity(4).to_numpy(), [2, 0, 3, 1]
    matrix = pd.DataFrame(np.ones((4, 2)), index=order)
    for form in (k, pd.DataFrame(k)):
        values = (
            records_of(ip.Data.from_matrix(matrix, row_features=Kernel(form))).rows.bases[0].values
        )
        assert_allclose(values[order] @ values[order].T, k / 3, atol=1e-12)
    rows = records_of(ip.Data.from_matrix(np.ones((3, 2)), row_features=Kernel(k[:3, :3]))).rows
    new = rows.lookup([3], Kernel(k[:, :3])).bases[0].values
    assert_allclose(new @ rows.bases[0].values.T, k[3:, :3] / 3)


def test_a_singular_kernel_that_was_rounded_keeps_its_rank():
    factor = np.random.default_rng(0).normal(size=(80, 3))
    k = factor @ factor.T
    assert rows_of(k, all_seen(70)).bases[0].values.shape == (70, 3)
    rows = rows_of(k.round(2), all_seen(70))
    lines = rows.lookup(range(80)).bases[0].values
    assert lines.shape[1] < 10
    assert_allclose(lines @ lines.T * np.diag(k)[:70].mean(), k, atol=0.05)


@pytest.mark.parametrize("n_anchors", [60, 200])
def test_many_ids_get_a_truncated_basis_that_says_so(monkeypatch, n_anchors):
    monkeypatch.setattr(_kernel, "MAX_COLUMNS", 25)
    monkeypatch.setattr(_kernel, "_FEWEST_ANCHORS", n_anchors)
    monkeypatch.setattr(_kernel, "_KEPT_NUMBERS", 0)
    k = similarity(220, length=3.0)
    data = ip.Data(all_seen(200), row_features=Kernel(k))
    rows = records_of(data).rows
    values, found = rows.bases[0].values, rows.lookup(range(220)).bases[0]
    assert "approximated by a truncated basis of 25 columns" in repr(data)
    assert rows.groups.kernels[0].similarities.shape == (220, n_anchors)
    sizes = np.diag(values.T @ values)
    assert_allclose(values.T @ values, np.diag(np.sort(sizes)[::-1]), atol=1e-9)
    assert sizes.sum() == pytest.approx(200)
    exact = np.linalg.eigvalsh(k.iloc[:200, :200])[::-1]
    assert_allclose(sizes[:5] / sizes[0], exact[:5] / exact[0], rtol=0.1)
    # Cold ids like the others leave little beyond what the observed ids' own effects absorb.
    unit = np.sum((values @ values.T) * k.to_numpy()[:200, :200]) / np.sum(sizes**2)
    remainder = 3 / unit - (found.values**2).sum(axis=1)
    expected = np.maximum(remainder[200:] - remainder[:200].mean(), 0)
    assert_allclose(found.leftover[200:], expected, atol=0.003)
    assert expected.max() > 0.05


def changed(i, j, value, both=True):
    k = similarity()
    k.iloc[i, j] = value
    k.iloc[j, i] = value if both else k.iloc[j, i]
    return k


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (similarity().iloc[:, :11], "must be square.* 12 lines and 11 columns"),
        (similarity().rename(columns={"r03": "x"}), "labelled alike.*'r03'.*'x'"),
        (similarity().rename(index={"r03": "r04"}), "index has missing or repeated labels: 'r04'"),
        (changed(11, 7, 0.0, both=False), "not symmetric.*'r07' to 'r11'"),
        (changed(11, 10, np.nan, both=False), "missing or infinite.*'r11' and 'r10'"),
        (changed(5, 5, np.inf), "missing or infinite.*'r05' and 'r05'"),
        (changed(10, 11, 9.0), "not positive semi-definite.*'r10' to 'r11' is 9"),
        (3 - similarity(), "holds distances"),
        (pd.DataFrame(2 * np.eye(12) - 1, IDS, IDS), "too far from positive semi-definite"),
        (similarity().iloc[1:, 1:], "no line for 1 of the ids in 'row': 'r00'"),
        (similarity().astype(object).assign(r05="high"), "numbers only"),
        ("k.csv", "not a file's name"),
        (np.ones(12), "matrix of real numbers"),
    ],
)
@pytest.mark.parametrize("table", [None, pd.DataFrame({"row": IDS, "x": np.arange(12.0)})])
def test_a_bad_kernel_is_refused(monkeypatch, kernel, message, table):
    monkeypatch.setattr(_similarities, "_BLOCK", 60)
    monkeypatch.setattr(_similarities, "_TILE", 4)
    with pytest.raises((ValueError, TypeError), match=message):
        ip.Data(SEEN, row_features=[table, Kernel(kernel)])


def test_bad_new_lines_are_refused():
    k = similarity()
    rows = rows_of(k.iloc[:9, :9])
    for new, message in [
        (None, "no line for 'r10'.*Kernel"),
        (Kernel(k.iloc[9:, 1:]), "no column for 'r00'"),
        (Kernel(k.iloc[:9, 9:]), "transposed"),
        (Kernel(k / 3), "changes the similarity of 'r00'"),
        (Kernel(changed(10, 2, np.nan)), "missing or infinite.*'r10' and 'r02'"),
        ([Kernel(k), Kernel(k)], "2 Kernels, but the fit had 1"),
        (k.iloc[9:], "has a table, but the fit had none.*Kernel"),
    ]:
        with pytest.raises(ValueError, match=message):
            rows.lookup(["r10"], new)
    with pytest.raises(ValueError, match="the fit had none"):
        records_of(ip.Data(SEEN)).rows.lookup(["r10"], Kernel(k))
    with pytest.raises(ValueError, match=r"far from positive semi-definite.*'r10'"):
        rows.lookup(["r10"], Kernel(100 * k.iloc[9:, :9]))


def test_an_uneven_diagonal_is_not_assumed_in_silence():
    k = similarity() + np.diag(np.arange(12.0))
    rows = rows_of(k.iloc[:9, :9])
    with pytest.raises(ValueError, match=r"how similar .*'r11' are to themselves"):
        rows.lookup(["r11"], Kernel(k.iloc[9:, :9]))
    told = rows.lookup(["r11"], Kernel(k.iloc[9:])).bases[0].leftover
    assert_allclose(told, rows_of(k).lookup(["r11"]).bases[0].leftover)


def test_a_new_id_needs_both_its_table_line_and_its_similarities():
    k, table = similarity(), pd.DataFrame({"row": IDS, "x": np.arange(12.0)})
    data = ip.Data(SEEN, row_features=[table[:10], Kernel(k.drop(index="r09", columns="r09"))])
    rows = records_of(data).rows
    assert list(rows.predictable_ids()) == IDS[:9]
    with pytest.raises(ValueError, match="kernel of row_features has no line for 'r09'"):
        rows.lookup(["r09"])
    with pytest.raises(ValueError, match="does not know: 'r11'"):
        rows.lookup(["r11"])
    found = rows.lookup(IDS, [table[10:], Kernel(k.iloc[[9]])])
    assert_allclose(found.features[:, 0], table["x"])
    assert_allclose(found.bases[0].values, rows_of(k).lookup(IDS).bases[0].values, atol=1e-12)


def test_later_changes_to_a_kernel_have_no_effect():
    k = similarity(12).to_numpy().copy()
    rows = rows_of(k, all_seen(9))
    before = rows.lookup(range(12)).bases[0].values
    k[:] = 0
    assert_array_equal(rows.lookup(range(12)).bases[0].values, before)
