"""The options of every command that takes a model."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cyclopts import Group, Parameter

from bayesgp.cli.options import (
    Environments,
    KeepConstant,
    KeepOutliers,
    KeepZeros,
    ResidualByEnvironment,
    Sampler,
    Spatial,
)
from bayesgp.errors import InputError

if TYPE_CHECKING:
    from bayesgp.api import Model
    from bayesgp.data.dataset import Dataset
    from bayesgp.io.phenotypes import Phenotypes
    from bayesgp.multitrait import MultiTraitModel


@dataclass(kw_only=True)
class _OneTrait:
    trait: str
    """The phenotype to fit."""
    model: str | None = None
    """G, ABD, GxG, ABDxABD, kin, RRBLUP or adaptive. Default: ABD with subgenomes, else G; with
    factors among environments, kin."""


@dataclass(kw_only=True)
class _Traits:
    traits: str
    """Two to thirty traits (a,b,c) to fit together; or one, with --environments."""
    environments: str | None = None
    """Treat these environments (a,b,c), or 'all', as correlated traits."""
    relationship: Literal["markers", "independent"] = "markers"
    """Whether a joint model's lines are related through their markers."""
    covariance: Literal["auto", "unstructured", "factors"] = "auto"
    """The form of a joint model's matrices. By default, many traits get factors."""
    lkj: float = 1.0
    """The shape of the correlations' prior: 1 is uniform over matrices, and more favours zero."""
    model: str | None = None
    """G (the default), GxG, kin, ABD or ABDxABD. Each kernel gets a covariance matrix."""


@dataclass(kw_only=True)
class _SharedOptions:
    """What models of one trait and of several both take. A last base's options are listed first."""

    environment: Environments = None
    pcs: str = "0"
    """Make this many principal components fixed effects, or those listed (1,3,4)."""
    mapped_only: bool = False
    """Use only the markers that have a subgenome, as the subgenome models do."""
    covariates: str | None = None
    """Phenotype columns (a,b) to use as fixed effects: a slope for numbers, levels for text."""
    factors: str | None = None
    """Phenotype columns (a,b) to use as fixed effects with levels, even if they hold numbers."""
    line_effect: bool = False
    """An independent term for each line, for what the markers miss."""
    pool_replicates: bool = False
    """Treat replicated plots as independent, with one residual variance."""
    residual_by_environment: ResidualByEnvironment = None
    spatial: Spatial = "auto"
    keep_zeros: KeepZeros = False
    keep_outliers: KeepOutliers = False
    keep_constant: KeepConstant = False


@Parameter(name="*", group=Group("Model"))
@dataclass(kw_only=True)
class ModelOptions(_SharedOptions, _OneTrait):
    """The arguments of `bayesgp.Model`."""

    terms: str | None = None
    """Built-in terms (a,b) to add: kin, gaussian, large_effects or dominance."""
    family: str | None = None
    """The records' likelihood: gaussian, student_t, ordinal, binary, binomial, negative_binomial or
    censored. Default: binary for a trait of two values, else gaussian."""
    classes: str | None = None
    """For ordinal and binary: the classes from low to high (R,MR,MS,S), if they do not show it."""
    out_of: str | None = None
    """For binomial: how many each count is out of, or the column that says; not needed for 3/20."""
    exposure: str | None = None
    """For negative_binomial: the column of how much was searched, such as an area."""
    lower_limit: float | None = None
    """For censored: a value at or below this, or ND, is known only to be that low."""
    upper_limit: float | None = None
    """For censored: a value at or above this, or 'never', is known only to be that high."""
    squared_pcs: bool = False
    """Add the squares of those components as fixed effects."""
    uncorrected_epistasis: bool = False
    """Build the epistatic kernels from markers that keep those components."""
    fixed_markers: str | None = None
    """Markers or genes (a,b) that leave the kernels and become fixed effects; 'top' is the most
    significant marker, if any is."""
    three_way: bool = False
    """Add the three-way interaction to ABDxABD."""
    partition: str | None = None
    """An additive variance for each 'chromosome', homoeologous 'group', label in a column of the
    map, or set in a file of marker and set."""
    interactions: str | None = None
    """Epistatic terms: between or within subgenomes, homoeologous, or sets of the partition."""
    marker_by_environment: Literal["all", "subgenome", "factors"] | None = None
    """Let marker effects differ between environments: with one variance, with one a subgenome, or
    through a few genetic factors on which each environment has its own loadings."""
    environment_covariates: Path | None = None
    """A table of weather, soil or management, with a row for each environment, tested or not. It
    implies --marker-by-environment factors."""
    kernels: list[str] = field(default_factory=list)
    """An additive covariance matrix of your own, as NAME=FILE. Repeat the option for several."""
    epistatic_kernels: list[str] = field(default_factory=list)
    """The same, for a matrix that is not additive."""
    weights: str | None = None
    """The column of known weights: a record's residual variance is divided by its weight."""
    line_by_environment: bool | None = None
    """An independent term for each line in each environment. Default: on with replicates."""
    error_covariance: Path | None = None
    """The known error covariance of line means. It comes by itself with the result of `blues`."""
    ignore_error_covariance: bool = False
    """Treat BLUEs as plain records."""
    prior: Literal["default", "bglr"] = "default"
    """The prior on the variances."""
    prior_scale: float | None = None
    """The total variance that the prior expects. Default: what the fixed effects leave."""

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of `bayesgp.Model`."""
        files = {
            name: named_files(getattr(self, name)) for name in ("kernels", "epistatic_kernels")
        }
        return asdict(self) | files

    def build(self, data: Dataset) -> Model:
        """The model of some `data`."""
        from bayesgp.api import Model

        return Model(data, **self.arguments())


@Parameter(name="*", group=Group("Model"))
@dataclass(kw_only=True)
class JointOptions(_SharedOptions, _Traits):
    """The arguments of `bayesgp.MultiTraitModel`."""

    fixed_markers: str | None = None
    """Markers or genes (a,b) that leave the kernels and become fixed effects."""

    def build_joint(self, data: Dataset | Phenotypes) -> MultiTraitModel:
        """The joint model of some `data`."""
        from bayesgp.multitrait import MultiTraitModel

        return MultiTraitModel(data, **asdict(self))


@Parameter(name="*", group=Group("Model"))
@dataclass(kw_only=True)
class AssessedOptions(ModelOptions, JointOptions):
    """Those of a model of one trait or, with `traits` or `environments`, of a joint one."""

    trait: str | None = None  # type: ignore[assignment]
    """The phenotype to fit."""
    traits: str | None = None  # type: ignore[assignment]
    """In place of --trait: two to thirty traits (a,b,c) to fit together, as in `correlations`."""

    def build_either(self, data: Dataset) -> Model | MultiTraitModel:
        """The model of some `data`. An option of the other kind of model is refused."""
        if bool(self.trait) == bool(self.traits):
            raise InputError("Give either --trait, or --traits for a joint model.")
        usual, joint = asdict(AssessedOptions()), bool(self.traits)
        given = {name: value for name, value in asdict(self).items() if value != usual[name]}
        taken = {field.name for field in fields(JointOptions if joint else ModelOptions)}
        for name in given.keys() - taken:
            wanted = "--trait" if joint else "--traits"
            raise InputError(
                f"--{name.replace('_', '-')} needs {wanted}. Use that, or leave it out."
            )
        if joint:
            return JointOptions(**given).build_joint(data)
        return ModelOptions(**given).build(data)


@Parameter(name="*", group=Group("Sampling"))
@dataclass(kw_only=True)
class SamplingOptions:
    """The arguments of `Model.sample`."""

    seed: int = 1
    """Fixes the result."""
    sampler: Sampler = "auto"
    ess: int | None = None
    """The bulk effective sample size that every variance must reach. Default: 1,000; or 400 with
    factors, with large loci in several trials, and where trials or a family mix slowly."""
    most_draws: int | None = None
    """Give up after this many draws. Default: 30 times the ESS, and at least 10,000."""


def named_files(entries: list[str]) -> dict[str, Path]:
    """NAME=FILE entries; a bare FILE lends its own name."""
    files = {}
    for entry in entries:
        stem = Path(entry).name.split(".")[0]
        name, file = entry.split("=", 1) if "=" in entry else (stem, entry)
        if name in files:
            raise InputError(f"Two kernels are called {name!r}. Name each with NAME=FILE.")
        files[name] = Path(file)
    return files
