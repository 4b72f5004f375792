"""The options of every command that takes a model."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cyclopts import Group, Parameter

from bayesgp.cli.options import Environments, KeepConstant, KeepOutliers, KeepZeros, Sampler
from bayesgp.errors import InputError

if TYPE_CHECKING:
    from bayesgp.api import Model
    from bayesgp.data.dataset import Dataset


@Parameter(name="*", group=Group("Model"))
@dataclass(kw_only=True)
class ModelOptions:
    """The arguments of `bayesgp.Model`."""

    trait: str
    """The phenotype to fit."""
    model: str | None = None
    """G, ABD, GxG, ABDxABD or RRBLUP. Default: ABD if the map has subgenomes, else G."""
    environment: Environments = None
    pcs: str = "0"
    """Make this many principal components fixed effects, or those listed (1,3,4)."""
    squared_pcs: bool = False
    """Add the squares of those components as fixed effects."""
    uncorrected_epistasis: bool = False
    """Build the epistatic kernels from markers that keep those components."""
    fixed_markers: str | None = None
    """Markers or genes (a,b) that leave the kernels and become fixed effects; 'top' is the most
    significant marker, if any is."""
    mapped_only: bool = False
    """Use only the markers that have a subgenome, as the subgenome models do."""
    three_way: bool = False
    """Add the three-way interaction to ABDxABD."""
    partition: str | None = None
    """An additive variance for each 'chromosome', homoeologous 'group', label in a column of the
    map, or set in a file of marker and set."""
    interactions: str | None = None
    """Epistatic terms: between or within subgenomes, homoeologous, or sets of the partition."""
    marker_by_environment: Literal["all", "subgenome"] | None = None
    """Let marker effects differ between environments, with one variance or one a subgenome."""
    kernels: list[str] = field(default_factory=list)
    """An additive covariance matrix of your own, as NAME=FILE. Repeat the option for several."""
    epistatic_kernels: list[str] = field(default_factory=list)
    """The same, for a matrix that is not additive."""
    covariates: str | None = None
    """Phenotype columns (a,b) to use as fixed effects: a slope for numbers, levels for text."""
    factors: str | None = None
    """Phenotype columns (a,b) to use as fixed effects with levels, even if they hold numbers."""
    weights: str | None = None
    """The column of known weights: a record's residual variance is divided by its weight."""
    line_by_environment: bool | None = None
    """An independent term for each line in each environment. Default: on with replicates."""
    line_effect: bool = False
    """An independent term for each line, for what the markers miss."""
    pool_replicates: bool = False
    """Treat replicated plots as independent, with one residual variance."""
    residual_by_environment: bool = False
    """Give each environment its own residual variance."""
    error_covariance: Path | None = None
    """The known error covariance of line means. It comes by itself with the result of `blues`."""
    ignore_error_covariance: bool = False
    """Treat BLUEs as plain records."""
    prior: Literal["default", "bglr"] = "default"
    """The prior on the variances."""
    prior_scale: float | None = None
    """The total variance that the prior expects. Default: what the fixed effects leave."""
    keep_zeros: KeepZeros = False
    keep_outliers: KeepOutliers = False
    keep_constant: KeepConstant = False

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of `bayesgp.Model`."""
        files = {
            name: named_files(getattr(self, name)) for name in ("kernels", "epistatic_kernels")
        }
        return asdict(self) | files

    def build(self, data: Dataset) -> Model:
        from bayesgp.api import Model

        return Model(data, **self.arguments())


@Parameter(name="*", group=Group("Sampling"))
@dataclass(kw_only=True)
class SamplingOptions:
    """The arguments of `Model.sample`."""

    seed: int = 1
    """Fixes the result."""
    sampler: Sampler = "auto"
    ess: int = 1000
    """The bulk effective sample size that every variance must reach."""
    most_draws: int | None = None
    """Give up after this many draws. Default: 30 times the ESS, and at least 10,000."""


def named_files(entries: list[str]) -> dict[str, Path]:
    """NAME=FILE entries; a bare FILE lends its own name."""
    files = {}
    for entry in entries:
        name, _, file = (
            entry.partition("=") if "=" in entry else (Path(entry).name.split(".")[0], "", entry)
        )
        if name in files:
            raise InputError(f"Two kernels are called {name!r}. Name each with NAME=FILE.")
        files[name] = Path(file)
    return files
