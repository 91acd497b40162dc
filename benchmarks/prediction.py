"""Prediction, `compare` and `check` on insteval with 4,000 draws, beside a released commit.

The release makes the fits, and both sides load them, so they work on the same draws. Each side runs
in a process of its own, on equal threads, and compiles before it is timed.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import describe_machine, show
from benchmarks.release import RELEASE, ROOT, export, run

RANKS = (10, 2)  # the first predicts, and `compare` takes both
# Only public names, so that these run under both.
FITTER = """
import sys
import imc_prob as ip
import pandas as pd
train, rows, cols = pd.read_pickle(sys.argv[1])
post = ip.IMC(int(sys.argv[2])).fit(
    ip.Data(train, row_features=rows, col_features=cols),
    tune=100, thin=1, progressbar=False, compute_convergence_checks=False,
)
post.save(sys.argv[3])
"""
WORKER = """
import sys, time, warnings
import imc_prob as ip
import pandas as pd
warnings.simplefilter("ignore")
side, threads, place, *files = sys.argv[1:]
clock = time.process_time if threads == "1" else time.perf_counter
fits, found = {name: ip.load(name) for name in files}, {}
post = fits[files[0]]
def timed(name, work, turns):
    seconds = []
    for _ in range(turns):
        began = clock()
        result = work()
        seconds.append(clock() - began)
    found[name] = min(seconds), result
for name, cells in pd.read_pickle(f"{place}/cells").items():
    post.predict(cells[:: len(cells) // 100])
    timed(name, lambda: post.predict(cells), 3)
    if side == "now":
        timed(f"{name}, prob=None", lambda: post.predict(cells, prob=None), 5)
for each in fits.values():
    each.diagnose()  # as a fit has done
timed("compare", lambda: ip.compare(fits), 1)  # a second would find LOO done
if side == "now":
    timed("check", lambda: post.check().ok, 2)
pd.to_pickle(found, f"{place}/{side}")
"""


def write_inputs(data: Path, place: Path) -> dict[str, int]:
    """Write the training tables and the cells to predict, and count those."""
    lines = pd.read_csv(next(data.glob("observations.csv*")))
    train = lines.loc[lines["split"] == "train", ["row", "col", "value"]]
    features = [pd.read_csv(data / f"{name}.csv") for name in ("rows", "cols")]
    pd.to_pickle((train, *features), place / "train")
    chosen = {"test": lines["split"] == "test", "cold": lines["split"].str.startswith("cold")}
    cells = {name: lines.loc[marks, ["row", "col"]] for name, marks in chosen.items()}
    pd.to_pickle(cells, place / "cells")
    return {name: len(each) for name, each in cells.items()}


def worst_share(old: pd.DataFrame, new: pd.DataFrame) -> float:
    """Give the largest difference of a quantile or a mean, over the width of its interval."""
    groups = (("lower", "upper", "median"), ("mean_lower", "mean_upper", "mean"))
    shares = [
        np.abs((new[name] - old[name]) / (old[names[1]] - old[names[0]])).to_numpy().max()
        for names in groups
        for name in names
        if name in new
    ]
    return float(np.max(shares))


def report(old: dict[str, Any], new: dict[str, Any], counts: dict[str, int], title: str) -> None:
    """Show the times, and how far the results differ. The release has no ``prob=None``."""
    lines = []
    for name, (seconds, result) in new.items():
        line, task = {"task": name, "now s": seconds}, name.partition(",")[0]
        if task in old:
            line |= {"release s": old[task][0], "ratio": old[task][0] / seconds}
        if task in counts:
            line["task"] = name.replace(task, f"predict {counts[task]:,} {task} cells")
            line |= {"cells/s": round(counts[task] / seconds)}
            line |= {"worst difference / width": worst_share(old[task][1], result)}
        lines.append(line)
    show(title, lines)
    elpd = (new["compare"][1]["elpd"] - old["compare"][1]["elpd"]).abs().max()
    print(f"The elpd of compare differs by at most {elpd:.2g}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see benchmarks.real_data")
    parser.add_argument("--commit", default=RELEASE)
    parser.add_argument("--threads", type=int, default=1, help="1 gives CPU time, more wall time")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the fits for a next run")
    options = parser.parse_args()
    describe_machine()
    with tempfile.TemporaryDirectory() as name:
        place = ((options.keep or Path(name)) / options.commit).resolve()
        place.mkdir(parents=True, exist_ok=True)
        release, threads = export(options.commit, place), options.threads
        counts = write_inputs(options.data / "insteval", place)
        files = [place / f"rank_{rank}.nc" for rank in RANKS]
        for rank, file in zip(RANKS, files, strict=True):
            if not file.exists():
                run(release, FITTER, 1, place / "train", rank, file)
        for side, package in (("release", release), ("now", ROOT.resolve())):
            run(package, WORKER, threads, side, threads, place, *files)
        old, new = (pd.read_pickle(place / side) for side in ("release", "now"))
    report(old, new, counts, f"insteval on {threads} thread(s), against {options.commit}")
