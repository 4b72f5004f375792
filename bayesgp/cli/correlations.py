"""`bayesgp correlations`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from cyclopts import Group, Parameter

from bayesgp.cli.data_options import ModelData, PhenotypeOptions
from bayesgp.cli.model_options import JointOptions, SamplingOptions
from bayesgp.cli.options import NoReport, Out
from bayesgp.cli.show import show_model, show_table
from bayesgp.errors import InputError
from bayesgp.folders import check_destination


@Parameter(name="*", group=Group("Input files"))
@dataclass(kw_only=True)
class Files(ModelData):
    """Phenotypes and, unless the lines are independent, genotypes."""

    genotypes: list[Path] | None = None  # type: ignore[assignment]
    """VCF, PLINK, HapMap, DArT, Flapjack, or a table. Independent lines need none."""


def correlations(
    *,
    data: Files,
    model: JointOptions,
    sampling: SamplingOptions | None = None,
    method: Literal["bayes", "reml"] = "bayes",
    out: Out = Path("bayesgp-correlations"),
    no_report: NoReport = False,
) -> None:
    """Genetic and residual correlations of traits or environments, and line values that use them.

    Parameters
    ----------
    method
        The posterior with REML beside it, or REML alone, which is much quicker.
    """
    check_destination(out, "correlations" if method == "bayes" else "correlations-reml")

    from bayesgp.inference.traits.estimate import correlation_kinds

    if data.pedigree and not (data.genotypes and model.relationship == "markers"):
        raise InputError("--pedigree needs --genotypes, and the relationship 'markers'.")
    if model.covariance == "auto" and (
        method == "reml" or (sampling and sampling.sampler == "nuts")
    ):
        model.covariance = "unstructured"
    joint = model.build_joint(data.load() if data.genotypes else PhenotypeOptions.load(data))
    show_model(joint, priors=method == "bayes")
    fit = joint.sample(**asdict(sampling or SamplingOptions())) if method == "bayes" else None
    result = fit or joint.reml()
    result.save(out, report=not no_report)
    for kind in correlation_kinds(joint)[:-1]:
        show_table(f"Correlations: {kind}", result.correlations(kind))
    if fit:
        show_table("Heritability of one record", fit.heritability())
        print(f"\nSampler: {fit.sampling['sampler']}, seed {fit.seed}; intervals are central 95%")
        if not fit.reml and joint.has_reml:
            print("Note: REML did not converge, so there is no check beside the posterior")
    print(f"\nResults are in {out}")
