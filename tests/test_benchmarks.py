"""The benchmarks' command lines and measures, and the builder of their data."""

import argparse
import importlib
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest

import imc_prob as ip
from benchmarks import measure, real_data
from scripts import build_benchmark_data

ROOT = Path(__file__).parents[1]
BENCHMARKS = ("accuracy", "speed", "scale", "study")


def parser_of(name):
    return importlib.import_module(f"benchmarks.{name}").parser()


@pytest.mark.parametrize("name", BENCHMARKS)
def test_all_parts_run_unless_some_are_named(name, capsys):
    parser = parser_of(name)
    parts = parser.parse_args([]).parts
    assert len(parts) > 1
    assert parser.parse_args(parts[-1:]).parts == parts[-1:]
    with pytest.raises(SystemExit):
        parser.parse_args(["sped"])
    assert f"'sped' is none of {parts[0]}" in capsys.readouterr().err


def test_every_command_in_the_manual_parses():
    text = "\n".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    commands = re.findall(r"python -m benchmarks\.(\w+)([^`#\n]*)", text)
    assert {name for name, _ in commands} == set(BENCHMARKS)
    for name, arguments in commands:
        parser_of(name).parse_args(shlex.split(arguments))


def test_benchmarks_use_only_public_names():
    private = re.compile(r"\b(imc_prob|ip)(\.\w+)*(\.| import )_[a-z]")
    sources = (ROOT / "benchmarks").glob("*.py")
    assert not [path.name for path in sources if private.search(path.read_text("utf-8"))]


def test_the_package_in_pythonpath_is_the_one_measured(tmp_path):
    (tmp_path / "imc_prob.py").write_text("print('the other')")
    command = [sys.executable, "-c", "import benchmarks, imc_prob"]
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output(command, cwd=ROOT, env=env, text=True).strip() == "the other"


def test_compilation_is_left_out_of_a_time():
    began = time.process_time()
    result, seconds = measure.cpu_seconds(numba.njit(lambda x: np.arange(x).sum()), 5)
    assert result == 10
    assert 0 <= seconds < (time.process_time() - began) / 2


def test_mixing_finds_the_cell_that_repeats_its_draws():
    draws = np.random.default_rng(0).normal(size=(2, 40_000, 3))
    draws[..., 0] = np.repeat(draws[:, :4000, 0], 10, axis=1)
    found = measure.mixing(draws, seconds=4.0)
    assert found["worst ESS/s"] == pytest.approx(8000 / 4, rel=0.2)
    assert found["median ESS/s"] == pytest.approx(80_000 / 4, rel=0.2)


def test_flights_are_built_with_the_split_of_the_manual(tmp_path):
    build_benchmark_data.build(tmp_path, "flights")
    real, flights = real_data.load(tmp_path, "flights"), ip.datasets.load_flights()
    assert real.train().shape == (293, 364)
    built = pd.concat(real.splits.values()).sort_values(["row", "col"]).drop(columns="split")
    lines = flights.observations.astype({"day": str}).drop(columns="split")
    assert built.to_numpy().tolist() == lines.to_numpy().tolist()
    # The split of the manual's figures.
    assert {split: len(lines) for split, lines in real.splits.items()} == {
        "train": 54_437,
        "test": 13_609,
        "cold_row": 12_216,
        "cold_col": 12_007,
        "cold_both": 2_171,
    }
    assert real.splits["test"]["n_late"].sum() == 11049
    assert list(real.splits["test"]) == ["row", "col", "value", "split", "n_flights", "n_late"]
    pd.testing.assert_frame_equal(real.rows.rename(columns={"row": "route"}), flights.routes)
    days = flights.days.astype({"day": str})
    pd.testing.assert_frame_equal(real.cols.rename(columns={"col": "day"}), days)


def test_a_set_that_is_there_is_not_overwritten(tmp_path):
    (tmp_path / "flights").mkdir()
    build_benchmark_data.build(tmp_path, "flights")
    assert not list((tmp_path / "flights").iterdir())


def test_an_absent_set_is_skipped_unless_it_was_named(tmp_path, capsys):
    assert real_data.chosen(argparse.Namespace(data=tmp_path, sets=None), ["ants"]) == []
    assert "ants is skipped" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="--sets names ants"):
        real_data.chosen(argparse.Namespace(data=tmp_path, sets=["ants"]))
