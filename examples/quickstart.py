"""Flight delays: choose a noise model, fit it and predict. Then set a fit against the bound."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import imc_prob as ip

flights = ip.datasets.load_flights()
splits = dict(list(flights.observations.groupby("split", observed=True)))


def as_data(observations: pd.DataFrame) -> ip.Data:
    """Join delays to the features of their routes and days."""
    return ip.Data(
        observations,
        row="route",
        col="day",
        value="delay",
        row_features=flights.routes,
        col_features=flights.days,
    )


print("1. Which noise model? Short fits to every eighth training day, compared by leave-one-out.")
print("   The first run compiles the sampler, which takes about half a minute.")
noise_models = {
    "gaussian": ip.likelihoods.Gaussian(),
    "laplace": ip.likelihoods.Laplace(),
    "student_t": ip.likelihoods.StudentT(),
    "student_t, own scales": ip.likelihoods.StudentT(scale_by="both"),
}
train = splits["train"]
sample = as_data(train[train["day"].dt.day_of_year % 8 == 0])
short = {"draws": 250, "tune": 250, "chains": 2, "thin": 2, "progressbar": False}
fits = {
    name: ip.IMC(likelihood=noise).fit(sample, **short, compute_convergence_checks=False)
    for name, noise in noise_models.items()
}
ranking = ip.compare(fits)
print(ranking[["elpd", "elpd_diff", "dse", "n_high_k"]].round(1), end="\n\n")

print(f"2. Fit the best, {ranking.index[0]!r}, to all the training cells.")
data = as_data(train)
print(data)
post = ip.IMC(likelihood=noise_models[ranking.index[0]]).fit(data, draws=500, tune=300, thin=5)
print(post.diagnose(), end="\n\n")

print("3. Predict held-out delays, in minutes, with 90% intervals.")
scores = {}
for split, label in [
    ("test", "known routes"),
    ("cold_row", "new routes"),
    ("cold_col", "new days"),
]:
    cells = splits[split]
    found = post.predict(cells).assign(delay=cells["delay"])
    shown = found.sample(3, random_state=0).set_index(["route", "day"])
    print(f"{label}:\n{shown[['median', 'lower', 'upper', 'delay']].round(1)}\n")
    scores[label] = {
        "coverage": found["delay"].between(found["lower"], found["upper"]).mean(),
        "mean width": (found["upper"] - found["lower"]).mean(),
        "mean absolute error": (found["median"] - found["delay"]).abs().mean(),
    }
print(pd.DataFrame(scores).T.round(3), end="\n\n")

print("4. On simulated data, set the posterior and estimator (4) against the error bound.")
noise = ip.likelihoods.Gaussian(sigma=0.5)
sim = ip.simulate(likelihood=noise)
model = ip.IMC(rank=5, likelihood=noise, effects="none")
both = {
    "posterior": model.fit(sim.data, progressbar=False),
    "estimator (4)": model.fit_map(sim.data),
}
comparison = ip.compare_to_bound(both, truth=sim.truth)
print(comparison)
ip.plots.error_distribution(comparison)
picture = Path("output/bound.png")
picture.parent.mkdir(exist_ok=True)
plt.savefig(picture, dpi=120, bbox_inches="tight")
print(f"Saved {picture}.")
