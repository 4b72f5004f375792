"""The command `demo`."""

from pathlib import Path

import bayesgp as bgp
from bayesgp.cli.fit import show_fit
from bayesgp.cli.options import NoReport, Out
from bayesgp.cli.show import show_model
from bayesgp.errors import Note
from bayesgp.folders import check_destination


def demo(*, out: Out = Path("bayesgp-demo"), seed: int = 1, no_report: NoReport = False) -> None:
    """Fit ABDxABD to a simulated wheat population, and show the truth beside the estimates.

    Parameters
    ----------
    seed
        Fixes the population and the fit.
    """
    from bayesgp.model.cautions import SIMULATED

    check_destination(out, "fit")
    population = bgp.simulate(400, 2100, epistasis=0.25, environments=3, unphenotyped=50, seed=seed)
    alike = bgp.Model(population.dataset(), "grain_yield", "ABDxABD", residual_by_environment=False)
    model = show_model(alike)  # its trials are simulated with one residual variance
    result, truth = model.sample(seed), population.truth
    variances, lines = result.variances(), result.lines("total")
    variances.insert(1, "truth", [truth.variance(t.name) / t.scale for t in model.terms])
    values = truth.values()[lines["line"]].to_numpy()
    lines.insert(2, "truth", values - values[lines["phenotyped"]].mean())
    result.notes += (Note(SIMULATED, "These lines, markers and records are simulated"),)
    result.truth = {
        "variances": variances.set_index("term")["truth"],
        "lines": lines.set_index("line")["truth"],
    }
    result.save(out, not no_report, {"variances": variances, "truth": lines})
    show_fit(result, variances, lines)
    print()
    for phenotyped, part in lines.groupby("phenotyped"):
        inside = part["truth"].between(part["lower"], part["upper"]).mean()
        print(
            f"{len(part)} lines {'with' if phenotyped else 'without'} records: correlation with "
            f"the truth {part['mean'].corr(part['truth']):.2f}; {inside:.0%} of intervals hold it"
        )
    print(f"\nResults are in {out}")
