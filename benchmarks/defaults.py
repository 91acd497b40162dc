"""Default fits of the real data sets, beside a released commit's: convergence, score and CPU time.

Each fit runs in a process of its own, on one thread, and compiles before it is timed. The score is
the mean log predictive density of the test cells. The release cannot fit davis, which is censored.
"""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import describe_machine, show
from benchmarks.release import RELEASE, ROOT, export, run

SIDES = ("release", "now")
NOISES = {
    "fungi": "Bernoulli('probit')",
    "davis": "Gaussian()",
    "beetles": "NegativeBinomial()",
    "flights": "StudentT(scale_by='both')",
    "insteval": "Gaussian()",
    "ants": "Poisson()",
}
# Only public names, so that it runs under both.
WORKER = """
import json, sys, time, warnings
from pathlib import Path
import imc_prob as ip
import pandas as pd
warnings.simplefilter("ignore")
place, noise, seed = Path(sys.argv[1]), eval("ip.likelihoods." + sys.argv[2]), int(sys.argv[3])
splits = dict(list(pd.read_csv(next(place.glob("observations.csv*"))).groupby("split")))
if place.name == "davis":
    tables = [pd.read_csv(place / f"{s}_similarity.csv.gz", index_col=0) for s in ("row", "col")]
    (rows, cols), more = map(ip.features.Kernel, tables), {"censored": "censored"}
else:
    (rows, cols), more = (pd.read_csv(place / f"{s}s.csv") for s in ("row", "col")), {}
data = ip.Data(splits["train"], row_features=rows, col_features=cols, **more)
model, quiet = ip.IMC(likelihood=noise), {"cores": 1, "progressbar": False}
model.fit(data, draws=10, tune=1, chains=2, **quiet)
began = time.process_time()
post = model.fit(data, random_seed=seed, **quiet)
seconds, found = time.process_time() - began, post.diagnose()
print(json.dumps({
    "CPU s": seconds, "ok": bool(found.ok), "R-hat": found.max_rhat, "ESS": found.min_ess,
    "score": post.log_predictive(splits["test"]).mean(), "fit": repr(post),
}))
"""


def summary(fits: pd.DataFrame) -> None:
    """Show each set's means over the seeds, and the geometric mean of the ratios of time."""
    means = fits.pivot_table(["CPU s", "score"], "data", "side")
    means = means.reindex(columns=pd.MultiIndex.from_product([["CPU s", "score"], SIDES]))
    means.columns = [" ".join(each) for each in means.columns]
    passed = fits[fits["side"] == "now"].groupby("data")["ok"].sum()
    table = means.assign(passed=passed, ratio=means["CPU s now"] / means["CPU s release"])
    show("Means over the seeds", table.reset_index().to_dict("records"))
    print(f"Geometric mean of the ratios: {np.exp(np.log(table['ratio']).mean()):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see benchmarks.real_data")
    parser.add_argument("--sets", nargs="*", choices=NOISES, default=list(NOISES))
    parser.add_argument("--commit", default=RELEASE)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--release-seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2, help="fits at a time")
    options = parser.parse_args()
    describe_machine()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        packages = {"release": export(options.commit, Path(folder)), "now": ROOT}

        def fit(name: str, side: str, seed: int) -> dict[str, Any]:
            """Fit, and print the result at once, since all of them take long."""
            place = (options.data / name).resolve()
            line = json.loads(run(packages[side], WORKER, 1, place, NOISES[name], seed))
            print(f"\n{name}, {side}, seed {seed}: {line.pop('fit')}\n{line}", flush=True)
            return {"data": name, "side": side, "seed": seed} | line

        jobs = [
            pool.submit(fit, name, side, seed)
            for name in options.sets
            for side, seeds in (
                ("release", options.release_seeds * (name != "davis")),
                ("now", options.seeds),
            )
            for seed in range(seeds)
        ]
        lines = [job.result() for job in jobs]
    show(f"Default fits, against {options.commit}", lines)
    summary(pd.DataFrame(lines))
