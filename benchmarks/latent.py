"""The latent sampler's speed: ordinal scores against BGLR.

    python benchmarks/latent.py [ordinal large unbounded]

A rate is the bulk ESS of the worst variance per second. Ours includes all of `Model.sample`.
"""

import sys

import numpy as np
import pandas as pd
from peers import time_call
from sampling import TRAIT, bglr_rate, files

import bayesgp as bgp


def scored(name: str, shares=(0.1, 0.3, 0.6, 0.85), preset="ABDxABD") -> bgp.Model:
    """A model of the first environment's yields, cut into classes at some quantiles."""
    given = files(name)
    plots = pd.read_csv(given["phenotypes"], dtype={"line": str}).query("environment == 'E1'")
    plots["score"] = np.digitize(plots[TRAIT], plots[TRAIT].quantile(list(shares)))
    data = bgp.Dataset(given["genotypes"], plots, given["markers"])
    return bgp.Model(data, "score", preset, family="ordinal" if len(shares) > 1 else "binary")


def rate(model: bgp.Model) -> float:
    seconds, fit = time_call(lambda: model.sample(progress=False))
    ess = fit.variances()["ess"].min()
    print(f"  ESS {ess:.0f} in {seconds:.1f} s = {ess / seconds:.3g} a second; {fit.sampling}")
    return ess / seconds


def ordinal() -> None:
    model = scored("wgy")
    print(f"  ratio {rate(model) / bglr_rate(model, 10_000):.0f}")


def large() -> None:
    rate(scored("paper"))


def unbounded() -> None:
    """One binary record a line cannot tell epistasis from the residual."""
    rate(scored("wgy", [0.5], "GxG"))


CASES = {case.__name__: case for case in (ordinal, large, unbounded)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or CASES:
        print(chosen, flush=True)
        CASES[chosen]()
