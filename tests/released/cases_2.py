"""The fits that are pinned in format 2, and the script that wrote them.

``python -m released.cases_2 FOLDER``, from ``tests``, writes the pins with whichever imc_prob is
installed. The files go into one archive, since most of a small netCDF file is padding.
"""

import _thread
import contextlib
import itertools
import json
import re
import shutil
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from released.cases import SHORT, STUDY

import imc_prob as ip

L, F = ip.likelihoods, ip.features
USERS = [f"u{k}" for k in range(20)]
# Warm, warm, a cold row, a cold column, and both.
CELLS = pd.DataFrame({"user": ["u1", "u4", "u19", "u2", "u19"], "item": [3, 0, 3, 11, 11]})
CELLS = CELLS.assign(n=[1, 2, 3, 4, 5], price=[0.5, 1, 2, 1, 0], day=[*"ababa"], effort=0.1)
ARRIVED = pd.DataFrame({"user": "u19", "item": [0, 1, 2], "value": [2.0, 1.5, 2.5]})
LATER = pd.DataFrame({"user": ["u1", "u2"], "item": 11, "value": [-1.0, -2.0]})


def shop(kind, size=90, groups=False, **roles):
    """Give 20 x 12 data whose last row and last column are not observed."""
    rng = np.random.RandomState(0)  # its stream never changes
    age, weight = rng.normal(size=20).round(2), rng.normal(size=12).round(2)
    i, j = np.divmod(rng.choice(19 * 11, size, replace=False), 11)
    x, noise, n = age[i] * weight[j], rng.normal(size=size), rng.randint(1, 9, size)
    lines = pd.DataFrame({"user": np.array(USERS)[i], "item": j, "n": n})
    lines["value"] = {
        "real": (x + 0.3 * noise).round(3),
        "limited": np.clip(x + 0.3 * noise, -0.5, 1).round(3),
        "counts": rng.poisson(np.exp(x / 2 + 1)),
        "bits": x + noise > 0,
        "rare": x + noise > 2.2,
        "hits": rng.binomial(n, 1 / (1 + np.exp(-x))),
        "levels": np.digitize(x + noise, [-1, 0, 1]) + 1,
    }[kind]
    lines["side"] = np.select(
        [lines["value"] == -0.5, lines["value"] == 1], ["left", "right"], "none"
    )
    lines["price"], lines["effort"] = rng.gamma(2, size=size).round(2), noise[::-1].round(1) / 8
    lines["day"] = rng.choice([*"ab"], size)
    users = pd.DataFrame({"user": USERS, "age": age, "town": [*"abcd"] * 5})
    items = pd.DataFrame({"item": range(12), "weight": weight})
    if groups:
        kernel = pd.DataFrame(1 / (1 + abs(age[:, None] - age)), USERS, USERS)
        users = [users, F.Kernel(kernel), F.Smooth("age")]
        items = [items.assign(tags=["a|b", "b", "c|a", ""] * 3), F.Tags("tags"), F.Pattern()]
    sides = {"row_features": users, "col_features": items}
    return ip.Data(lines, row="user", col="item", value="value", **sides, **roles)


def case(kind, likelihood="gaussian", data=None, options=None, **model):
    """Give a function that fits one model to one data set, and takes more options."""

    def fit(method="fit", **more):
        own = SHORT | {"thin": 1} | (options or {}) if method == "fit" else {}
        call = getattr(ip.IMC(2, likelihood=likelihood, **model), method)
        return call(shop(kind, **data or {}), **own | more)

    return fit


CELL_FEATURES = {"cell_features": ["price", "day"]}
PILOTED = {"thin": None, "tune": 200}
FITS = {
    "gaussian": case("real"),
    "groups": case("real", L.Gaussian(scale_by="row"), {"groups": True}),
    "cell_features": case("real", data=CELL_FEATURES),
    "censored": case("limited", L.StudentT(scale_by="both"), {"censored": "side"}),
    "precision": case("real", L.Laplace(scale_by="col"), {"precision": "n"}, prior="horseshoe"),
    "poisson": case("counts", "poisson", {"groups": True, "offset": "effort"}),
    "negative_binomial": case("counts", "negative_binomial", prior="laplace", effects="bias"),
    "binomial": case("hits", "binomial", {"trials": "n"}),
    "bernoulli": case("bits", "bernoulli", effects="none"),
    "ordinal": case("levels", "ordinal", effects="none"),
    # These three take the corrected sweep in place of augmented data.
    "corrected_levels": case("levels", "ordinal"),
    "corrected_limits": case("limited", data={"censored": "side"}),
    "rare_bits": case("rare", "bernoulli", prior="normal"),
    "tiled": case("real", data={"size": 200}),  # is mostly observed
    "thinned": case("real", data={"size": 30}, options=PILOTED),  # the pilot chose 2
    "store": case("real", options={"draws": 1005, "chains": 1}, effects="none"),  # a full block
}
# Each with the sweep, counted through all chains, at which Ctrl-C stopped it.
STOPPED = {
    "checkpoint_in_pilot": (case("real", options=PILOTED | {"chains": 1}), 40),
    "checkpoint_in_long_pilot": (FITS["thinned"], 420),
    "checkpoint_in_warm_up": (case("counts", "poisson", options={"chains": 1}), 16),
    "checkpoint_of_rare_bits": (case("rare", "bernoulli", None, {"chains": 1}, prior="normal"), 16),
    "checkpoint_in_sampling": (case("levels", "ordinal", options={"thin": 2}, effects="none"), 81),
    "store_in_sampling": (case("counts", "negative_binomial"), 60),
}
ESTIMATE = case("limited", "laplace", {"groups": True, "censored": "side"} | CELL_FEATURES)


def path_of(folder, name):
    return folder / (name if name.startswith("store") else f"{name}.nc")


def kept_in(folder, name):
    """Give the option of `fit` that keeps a run in its file or folder."""
    return {name.partition("_")[0]: path_of(folder, name)}


def predictions(fitted):
    found = fitted.predict(CELLS)
    return found.drop(columns=[each for each in CELLS if each in found]).astype(float)


@contextlib.contextmanager
def ctrl_c_at(sweep):
    count = itertools.count(1)

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_name == "sweep" and next(count) == sweep:
            _thread.interrupt_main()
            time.sleep(0.5)

    threading.setprofile(watch)
    with contextlib.suppress(KeyboardInterrupt):
        yield
    threading.setprofile(None)


def write_files(folder):
    """Write every file, and yield the fits whose predictions are pinned."""
    for name, fit in FITS.items():
        yield name, (post := fit(**kept_in(folder, name) if name == "store" else {}))
        if name != "store":
            post.save(path_of(folder, name))
            yield f"{name} extended", post.extend(3, progressbar=False)
    for name, (fit, sweep) in STOPPED.items():
        with ctrl_c_at(sweep):
            yield name, fit(**kept_in(folder, name))
        yield f"{name} resumed", fit()
    yield "store extended", FITS["store"](draws=1008)
    others = {"point_estimate": ESTIMATE("fit_map"), "update": FITS["gaussian"]().update(ARRIVED)}
    for name, fitted in others.items():
        fitted.save(path_of(folder, name))
        yield name, fitted
    yield "update updated", others["update"].update(LATER)
    ip.run_study(**STUDY, replicates=1, path=folder / "study").runs.to_csv(folder / "study.csv")


def write(folder):
    """Write every pin."""
    folder.mkdir()
    with tempfile.TemporaryDirectory() as files:
        found = {name: predictions(fitted) for name, fitted in write_files(Path(files))}
        shutil.make_archive(folder / "files", "xztar", files, owner="root", group="root")
    pd.concat(found, names=["fit", "cell"]).to_csv(folder / "predictions.csv", float_format="%.12g")
    root = Path(ip.__file__).parent.parent
    block = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
    pages = [root / "README.md", *sorted((root / "docs").glob("*.md"))]
    manual = {page.stem: "".join(block.findall(page.read_text("utf-8"))) for page in pages}
    # The contributors' page shows private classes, which no promise covers.
    manual = {page: code for page, code in manual.items() if code and page != "contributing"}
    (folder / "manual.json").write_text(json.dumps(manual, indent=0) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write(Path(sys.argv[1]))
