"""Flight delays, with intervals that are checked. Then the posterior's error against its bound."""

from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import imc_prob as ip

flights = ip.datasets.load_flights()
observations = flights.observations[flights.observations["day"].dt.day_of_year % 4 == 0]
split = observations.groupby("split", observed=True).get_group
data = ip.Data(
    split("train"),
    row="route",
    col="day",
    value="delay",
    row_features=flights.routes,
    col_features=flights.days,
)

print("1. Mean delays of routes out of New York, on every fourth day of 2013.")
print(data, end="\n\n")

print("2. Does Gaussian noise suit them? A short fit is enough to ask.")
print("   The first run compiles the sampler, which takes about half a minute.")
short = {"draws": 100, "tune": 150, "chains": 1, "thin": 1, "progressbar": False}
print(ip.IMC(rank=5).fit(data, **short, compute_convergence_checks=False).check(), end="\n\n")

print("3. Fit heavy tails, with a noise scale for each route and day, and check again.")
model = ip.IMC(rank=5, likelihood=ip.likelihoods.StudentT(scale_by="both"))
post = model.fit(data, draws=500, tune=300, chains=2, thin=4)
print(post.diagnose(), post.check(), sep="\n", end="\n\n")

print("4. Predict held-out delays, in minutes. How many do the 90% intervals hold?")
scores = {}
for name, label in [("test", "known routes"), ("cold_row", "new routes"), ("cold_col", "new days")]:
    found = post.predict(split(name)).assign(delay=split(name)["delay"])
    scores[label] = {
        "coverage": found["delay"].between(found["lower"], found["upper"]).mean(),
        "mean width": (found["upper"] - found["lower"]).mean(),
        "mean absolute error": (found["median"] - found["delay"]).abs().mean(),
    }
shown = found.sample(3, random_state=0).set_index(["route", "day"])
print(shown[["median", "lower", "upper", "delay"]].round(1))
print(pd.DataFrame(scores).T.round(3), end="\n\n")

print("5. On simulated data the truth is known. Set the error against the bounds, as m grows.")
noise, prior = ip.likelihoods.Gaussian(sigma=0.5), ip.priors.SpikeSlab(inclusion=0.1, slab_sd=0.3)
model = ip.IMC(rank=3, likelihood=noise, prior=prior, effects="none")
sizes = {"shape": (200, 200), "n_features": (20, 20), "rank": 3, "density": 0.2}
study = ip.run_study(
    partial(model.fit, **short | {"draws": 200}),
    sizes | {"n_observed": [1000, 4000, 16_000]},
    replicates=4,
    progressbar=False,
    compute_convergence_checks=False,
)
columns = ["n_observed", "error", "floor", "sharp_bound", "zero_error", "bound"]
print(study.table[columns].to_string(index=False, float_format="{:.3g}".format))
print("Means of 4 data sets, from short chains. sharp_bound is ours, and covers this posterior.")
print("bound is the paper's, for its estimator (4): it lies above the error of predicting zero.")
ip.plots.error_scaling(study)
picture = Path("output/bound.png")
picture.parent.mkdir(exist_ok=True)
plt.savefig(picture, dpi=120, bbox_inches="tight")
print(f"Saved {picture}.")
