"""A default fit of flight delays, and its certificate. Then a fit's error against its bound."""

from pathlib import Path

import matplotlib.pyplot as plt

import imc_prob as ip

flights = ip.datasets.load_flights()
part = flights.observations.query("day < '2013-02-01' and route.str.contains('_EWR_')")
train, test = part.query("split == 'train'"), part.query("split == 'test'")
data = ip.Data(
    train,
    row="route",
    col="day",
    value="delay",
    row_features=flights.routes,
    col_features=flights.days,
)
print("1. Mean delays, in minutes, of the routes out of Newark in January 2013.")
print(data, end="\n\n")

print("2. The fit chooses its likelihood and its rank, and samples until it has converged.")
print("   The first run compiles the sampler, which takes about a minute.", flush=True)
post = ip.IMC().fit(data)
print(post, end="\n\n")

print("3. Predict held-out delays, with 90% intervals.")
shown = test.sample(3, random_state=0)
found = post.predict(shown).assign(delay=shown["delay"]).set_index(["route", "day"])
print(found[["median", "lower", "upper", "delay"]].round(1), end="\n\n")

print("4. Certify the fit on all the held-out delays. This does not trust the model.")
print(ip.certify(post, test), end="\n\n")

print("5. On simulated data the truth is known, so a default fit can be set against the bounds.")
print("   `bound` is the paper's, and `divergence_bound` is ours.", flush=True)
sim = ip.simulate(shape=(100, 100), n_features=(12, 12), rank=2, density=0.25, n_observed=4000)
comparison = ip.compare_to_bound(ip.IMC().fit(sim.data), truth=sim.truth)
print(comparison)
ip.plots.error_distribution(comparison, of="divergence")
picture = Path("output/bound.png")
picture.parent.mkdir(exist_ok=True)
plt.savefig(picture, dpi=120, bbox_inches="tight")
print(f"Saved {picture}.")
