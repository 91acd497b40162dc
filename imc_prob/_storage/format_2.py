"""Bring the files of format 2 to format 3. These rules must never change."""

from typing import Any

import numpy as np

from imc_prob._storage.netcdf import Groups

Json = dict[str, Any]


def migrate(metadata: Json, groups: Groups) -> tuple[Json, Groups]:
    """Restate a run as rounds. The draws and the chains' states mean what they did."""
    metadata = dict(metadata)
    if "resolved" in groups:
        metadata["grows"] = metadata["chooses"] = False
        for side in ("row", "col"):
            metadata["resolved"][side]["pooling"] = None
            groups["resolved"][f"{side}_own_scale"] = groups["resolved"].pop(
                f"{side}_residual_scale"
            )
    if held := metadata.pop("held", None):
        plan = _plan(held["plan"], held["chains"])
        metadata["quick_update"] = {"n_fitted": held["n_fitted"], "plan": plan}
    if metadata["kind"] == "store":
        metadata["plan"] = _plan(metadata["plan"], metadata["chains"])
    elif metadata["kind"] == "run":
        plan, chains = metadata["plan"], metadata["chains"]
        states = [groups[f"chain_{each['chain']}"] for each in chains]
        metadata |= _progress(chains, states, plan["draws"], plan["stride"], plan["thin"])
        metadata["plan"] = _plan(plan, len(chains))
    elif metadata["kind"] == "store_chain":
        metadata |= _progress([metadata["progress"]], [groups["state"]], metadata["draws"], 1, None)
        metadata["progress"], thin = metadata["chains"][0], metadata["round"][1]
        metadata["plan"] = None  # that of the store's head
        groups["kept"] = {"sweeps": np.arange(thin, metadata["progress"]["sweeps"] + 1, thin)}
    return metadata, groups


def _plan(old: Json, chains: int) -> Json:
    kept = {name: old[name] for name in ("seed", "tune", "draws", "thin", "memory_gb")}
    return kept | {"chains": chains}


def _progress(chains: list[Json], states: list[Json], draws: int, stride: int, asked: Any) -> Json:
    """Give all chains one thinning, which includes the stride at which draws were stored."""
    thin = max(each["thin"] for each in chains) or asked or 1
    ended = all(each["thin"] and each["sweeps"] >= draws * each["thin"] for each in chains)
    for each, state in zip(chains, states, strict=True):
        state.pop("pilot", None)
        if own := each.pop("thin"):  # the chains of format 1 each chose their own
            each["sweeps"] = each["sweeps"] // own * thin + each["sweeps"] % own
    return {"chains": chains, "round": [draws // stride, thin * stride], "ended": ended}
