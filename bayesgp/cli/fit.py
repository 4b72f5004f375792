"""The commands `fit`, `reml` and `predict`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from bayesgp.cli.data_options import LaterOptions, ModelData
from bayesgp.cli.model_options import ModelOptions, SamplingOptions, named_files
from bayesgp.cli.options import NoReport, Out
from bayesgp.cli.show import show_model, show_notes, show_table
from bayesgp.folders import check_destination, result_folder

if TYPE_CHECKING:
    import pandas as pd

    from bayesgp.inference.trials.tables import TrialTables
    from bayesgp.results.fit import Fit


def fit(
    *,
    data: ModelData,
    model: ModelOptions,
    sampling: SamplingOptions | None = None,
    out: Out = Path("bayesgp-fit"),
    no_report: NoReport = False,
) -> None:
    """The posterior of the variances and of every line's value, with REML beside it."""
    check_destination(out, "fit")
    result = show_model(model.build(data.load())).sample(**asdict(sampling or SamplingOptions()))
    result.save(out, report=not no_report)
    show_fit(result, result.variances(), result.lines("performance"))
    print(f"\nResults are in {out}")


def reml(
    *,
    data: ModelData,
    model: ModelOptions,
    out: Out = Path("bayesgp-reml"),
    no_report: NoReport = False,
) -> None:
    """REML estimates of the variances, and every line's BLUP."""
    check_destination(out, "reml")
    result = show_model(model.build(data.load()).for_reml(), priors=False).reml()
    result.save(out, report=not no_report)
    show_table("Variances", result.variances())
    show_trials(result.trial_tables)
    print(f"\nHeritability of one record {result.heritability:.3f}", end="")
    print(f"\nLog-likelihood {result.loglik:.3f}, AIC {result.aic:.2f}\nResults are in {out}")


def predict(
    folder: Path,
    *,
    later: LaterOptions | None = None,
    out: Out = Path("bayesgp-predict"),
    no_report: NoReport = False,
) -> None:
    """The values of lines genotyped or crossed after a fit, with full uncertainty.

    Parameters
    ----------
    folder
        What `fit` wrote.
    """
    from bayesgp.api import load
    from bayesgp.data.dataset import checksums
    from bayesgp.io.writing import write_table

    check_destination(out, "predict")
    later = later or LaterOptions()
    fitted, files = load(folder), named_files(later.kernels)
    table = fitted.predict(**later.arguments())
    notes = table.attrs.pop("notes")
    details = {
        "options": {"folder": folder, **asdict(later), "kernels": files},
        "seed": fitted.seed,
        "inputs": checksums(
            genotypes=later.genotypes, pedigree=later.pedigree, fit=folder / "run.json", **files
        ),
    }
    with result_folder(out, "predict", details, notes, None if no_report else table) as stage:
        write_table(table, stage / "lines.csv")
        if (own := getattr(fitted, "family_draws", None)) and own.family.outcomes:
            write_table(fitted.chances(**later.arguments()), stage / "chances.csv")
    show_notes(notes)
    show_best(table[table["term"] == "performance"])
    print(f"\nResults are in {out}")


def show_fit(result: Fit, variances: pd.DataFrame, lines: pd.DataFrame) -> None:
    """Print how a fit was sampled, with its tables of `variances` and of `lines`."""
    how = result.sampling
    if reason := how.get("moved_to_nuts"):
        print(f"Note: moved to NUTS, because {reason}")
    rate = f", {how['acceptance']:.0%} accepted" if "acceptance" in how else ""
    count = len(result.draws("variance"))
    print(f"\nSampler: {how['sampler']}, seed {result.seed}, {count:,} draws{rate}")
    table = variances.assign(ess=variances["ess"].round()).drop(columns="disagrees")
    names = {name: name.replace("reml", result.check.lower()) for name in ("reml", "reml_se")}
    show_table("Variances, with central 95% intervals", table.rename(columns=names))
    if variances["reml"].isna().all() and result.model.marginal:
        print("Note: REML did not converge, so there is no check beside the posterior")
    for term in variances["term"][variances["disagrees"]]:
        apart = "by more than two posterior SDs"
        print(f"Note: {result.check} and the posterior disagree on {term}, {apart}")
    show_trials(result.trial_tables)
    show_table("Heritability of one record", result.heritability())
    if own := result.family_draws:
        show_table("Other parameters", result.parameters().round({"ess": 0}))
        show_notes(own.notes())
    show_best(lines)
    if result.has_factors:
        best = result.stability().nlargest(5, "mean")
        show_table(
            "Their instability: the SD of each one's values over the environments",
            best.filter(regex="line|instability"),
        )


def show_trials(tables: TrialTables | None) -> None:
    """Print what was fitted in each trial, if they have parameters of their own."""
    for title, table in tables.shown().items() if tables else ():
        show_table(title, table)


def show_best(lines: pd.DataFrame) -> None:
    """Print the five highest rows of a table of `lines`."""
    best = lines.nlargest(5, "mean")
    show_table("Highest performance", best.drop(columns=["term", "phenotyped", "rank"]))
