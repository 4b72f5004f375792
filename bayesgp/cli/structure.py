"""The command `structure`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cyclopts import Group, Parameter

import bayesgp as bgp
from bayesgp.cli.data_options import GenotypeOptions, ModelData
from bayesgp.cli.model_options import ModelOptions
from bayesgp.cli.options import NoReport, Out
from bayesgp.cli.show import save_and_show
from bayesgp.errors import InputError
from bayesgp.folders import check_destination


@Parameter(name="*", group=Group("Input files"))
@dataclass(kw_only=True)
class _Data(ModelData):
    phenotypes: list[Path] | None = None  # type: ignore[assignment]
    """Trial data, for the variances at each number of components. Needs --trait."""


def structure(
    *,
    data: _Data,
    model: ModelOptions | None = None,
    most_pcs: int = 10,
    method: Literal["bayes", "reml"] = "bayes",
    seed: int = 1,
    ess: int = 200,
    out: Out = Path("bayesgp-structure"),
    no_report: NoReport = False,
) -> None:
    """Principal components, and the kernels and variances as components are removed.

    Only --genotypes is required. With --phenotypes and --trait, the model is fitted at each k.

    Parameters
    ----------
    most_pcs
        Remove k = 0, 1, ... up to this many components.
    method
        The posterior with REML beside it, or REML alone.
    seed
        Fixes the result.
    ess
        The effective sample size of each fit.
    """
    if (model is None) != (data.phenotypes is None):
        raise InputError("The variances need both --phenotypes and --trait. Give both or neither.")
    if data.pedigree and model is None:
        raise InputError("--pedigree is for the variances. Give --phenotypes and --trait too.")
    check_destination(out, "structure")
    from bayesgp.data.dataset import checksums

    if model and model.squared_pcs and model.pcs == "0":
        model = replace(model, pcs="1")  # the squares apply at each k
    source = model.build(data.load()) if model else GenotypeOptions.load(data)
    result = bgp.structure(source, most_pcs=most_pcs, method=method, seed=seed, ess=ess)
    files = checksums(genotypes=data.genotypes, markers=data.markers) if not model else {}
    save_and_show(replace(result, details={"inputs": files, **result.details}), out, no_report)
