"""Awkward designs and priors, drawn at random, against a posterior from dense matrices.

    python -m benchmarks.modes [--first 0] [--cases 40] [--sampler auto] [--directions 48000]

The reference shares no code with the samplers: it weighs draws from the prior, and from around the
best of them. A case is WRONG if some probability is off by over 4.5 standard
errors, or if REML is beaten by any of those draws. The exit status is the number of such cases.
With few directions the reference is itself too rough for five or more variances.
"""

import argparse
import sys

import numpy as np

import bayesgp as bgp
from tests.inference import awkward

PRIORS = {
    "default": lambda: awkward.split(),
    "gamma 0.1": lambda: awkward.gamma(0.1),
    "gamma 0.03": lambda: awkward.gamma(0.03),
    "two sizes": lambda: awkward.two_sizes(0.002, 0.4, 0.4),
    "two shares": lambda: awkward.split([(100, 100), (2000, 2)]),
    "three shares": lambda: awkward.split([(2, 500), (300, 200), (2000, 2)]),
    "sparse": lambda: awkward.split(alpha=0.05),
}


def draw_case(seed: int) -> tuple[str, str, dict, dict]:
    """The prior's name, the model's, the design and the model's options."""
    rng = np.random.default_rng([seed, 1])
    prior = str(rng.choice([*PRIORS, "default", "default"]))
    name = str(rng.choice(["G", "G", "RRBLUP", "GxG", "ABD"]))
    name = "GxG" if "shares" in prior else "ABD" if prior == "sparse" else name
    environments, replicates = [(1, 1), (1, 1), (2, 1), (2, 1), (3, 1), (2, 2)][rng.integers(6)]
    design = {
        "lines": int(rng.choice([40, 80, 150])) // (1 + (environments * replicates > 1)),
        "markers": int(rng.choice([9, 24, 200])),
        "heritability": float(rng.choice([0.05, 0.5, 0.95, 0.99])),
        "environments": environments,
        "replicates": replicates,
    }
    options = {}
    if environments > 1:
        chances = {"residual_by_environment": 0.7, "line_effect": 0.2}
        options = {option: True for option, chance in chances.items() if rng.random() < chance}
    return prior, name, design, options


def run_case(seed: int, sampler: str, count: int) -> bool:
    """Print a case's result, and say whether it was wrong."""
    label, name, design, options = draw_case(seed)
    print(seed, label, name, *design.values(), *options, end=": ", flush=True)
    prior, rng = PRIORS[label](), np.random.default_rng(seed)
    model, dense = awkward.models(awkward.trial(seed, **design), name, prior.given, **options)
    if len(model.records) < len(dense.y):
        print("skipped, since records were screened out")
        return False
    try:
        fit = model.sample(sampler=sampler)
    except bgp.ConvergenceError as error:
        print("refused:", error)
        return False
    thetas, weights = awkward.reference(model, dense, prior, rng, count)
    gap = awkward.worst_gap(fit.draws("variance"), thetas, weights)
    error = 0.5 * np.sqrt(1 / 1000 + weights @ weights)
    best = awkward.along(dense, thetas[np.argsort(-weights)[:500]])[1].max()
    shortfall = best - model.reml().loglik
    wrong = gap > 4.5 * error or shortfall > 0.01
    how = {key: fit.sampling.get(key) for key in ("sampler", "modes", "inner_steps", "acceptance")}
    print(f"gap {gap:.3f}, error {error:.3f}, REML {-shortfall:+.2f}", *how.values(), end=" ")
    print(fit.sampling.get("moved_to_nuts", ""), "WRONG" * bool(wrong))
    return bool(wrong)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"first": 0, "cases": 40, "directions": 48_000}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    parser.add_argument("--sampler", default="auto")
    given = parser.parse_args()
    seeds = range(given.first, given.first + given.cases)
    sys.exit(sum(run_case(seed, given.sampler, given.directions) for seed in seeds))
