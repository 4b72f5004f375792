"""What `cv` and `compare` learn from a few factorisations, beside one for every draw.

    python benchmarks/smooth.py [CASE ...]

Both take the same draws of θ. A gap is in Monte Carlo errors, which are posterior SDs over the
root of `ess`; for many quantities it is their root mean square, then the largest.
"""

import sys

import numpy as np
from peers import SHARED

import bayesgp as bgp
from bayesgp.assess.holdout import Holdout
from bayesgp.assess.mixtures import log_mean
from bayesgp.inference.chains import Settings, as_rows
from bayesgp.inference.loo import LeaveOneOut
from bayesgp.inference.posterior import Posterior

TRAIT = "grain_yield"


def wgy() -> bgp.Model:
    files = ("genotypes.csv.gz", "phenotypes.csv", "markers.csv")
    return bgp.Model(bgp.Dataset(*(SHARED / "data/wgy" / f for f in files)), TRAIT, "ABDxABD", "E1")


def noise() -> bgp.Model:
    """Its genetic variances pile up at zero."""
    return bgp.Model(
        bgp.simulate(600, 2000, environments=1, heritability=0).dataset(), TRAIT, "GxG"
    )


def large() -> bgp.Model:
    data = bgp.simulate(1900, 6300, environments=13, plots=24_000, epistasis=0.2).dataset()
    return bgp.Model(data, TRAIT, "GxG", line_effect=True, residual_by_environment=False)


def learned_and_exact(model: bgp.Model, on, name: str, ess: int) -> tuple[np.ndarray, np.ndarray]:
    posterior, computed = Posterior(model, np.random.default_rng(1)), []
    conditional = posterior.conditional(on)

    def counted(thetas, rng):
        computed.extend(thetas)
        return conditional(thetas, rng)

    draws = as_rows(posterior.sample_smooth(lambda *_: counted, Settings(ess=ess)).draws)
    print(f"  ess {ess}: {len(computed)} of {len(draws[name])} draws were factorised")
    return draws[name], conditional(draws["theta"], None)[name]


def show_gaps(what: str, learned: np.ndarray, exact: np.ndarray, ess: int) -> None:
    gaps = (learned - exact).mean(axis=0) / exact.std(axis=0) * np.sqrt(ess)
    print(f"    {what}: {np.sqrt(np.mean(gaps**2)):.2f}; {abs(gaps).max():.2f}")


def check(whole: bgp.Model) -> None:
    lines = whole.source.table["line"]
    held = lines.isin(lines.unique()[::5]).to_numpy()
    model = whole.with_records(whole.source.take(~held))
    holdout = Holdout(model, whole.source.take(held), whole)
    learned, exact = learned_and_exact(model, holdout.on, "0", 100)
    for row, what in enumerate(("held-out means", "held-out variances")):
        show_gaps(what, learned[:, row], exact[:, row], 100)
    ess = 400 if lines.nunique() < 1000 else 100
    learned, exact = learned_and_exact(whole, LeaveOneOut, "pointwise", ess)
    show_gaps("lines' densities", learned, exact, ess)
    gap = (log_mean(-exact) - log_mean(-learned)).sum()
    print(f"    elpd: {gap:+.3f}, which is {abs(gap) / exact.sum(axis=1).std() * ess**0.5:.2f}")


if __name__ == "__main__":
    for case in sys.argv[1:] or ("wgy", "noise", "large"):
        print(case, flush=True)
        check(globals()[case]())
