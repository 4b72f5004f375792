"""The options that define a model. They are plain values, so a saved fit can record them."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from bayesgp.data.field_layout import SPATIAL
from bayesgp.data.screen import KEEP_ALL
from bayesgp.errors import InputError, unknown
from bayesgp.families.choice import GAUSSIAN, OPTIONS, family_class, family_of, keyword_of
from bayesgp.families.family import Family
from bayesgp.io.names import split_names

MODELS = ("G", "ABD", "GxG", "ABDxABD", "kin", "RRBLUP", "adaptive", "none")
BY_ENVIRONMENT = ("all", "subgenome", "factors")
INTERACTIONS = ("between", "within", "homoeologous", "sets")

GENOME_OPTIONS = (
    *("model", "pcs", "squared_pcs", "uncorrected_epistasis", "fixed_markers", "mapped_only"),
    *("three_way", "partition", "interactions", "marker_by_environment"),
)


@dataclass(frozen=True)
class Spec:
    """See `bayesgp.Model` for the meaning of each option."""

    model: str | None = None
    pcs: tuple[int, ...] = ()  # the components removed, counted from 1
    squared_pcs: bool = False
    uncorrected_epistasis: bool = False
    fixed_markers: tuple[str, ...] = ()
    mapped_only: bool = False
    three_way: bool = False
    partition: str | None = None
    interactions: tuple[str, ...] = ()
    marker_by_environment: str | None = None
    covariates: tuple[str, ...] = ()
    factors: tuple[str, ...] = ()
    weights: str | None = None
    line_by_environment: bool | None = None
    line_effect: bool = False
    pool_replicates: bool = False
    residual_by_environment: bool | None = None
    trial_scales: bool = True
    spatial: str = "auto"
    prior_scale: float | None = None
    keep_zeros: bool = False
    keep_outliers: bool = False
    keep_constant: bool = False
    family: str = GAUSSIAN
    classes: tuple[str, ...] = ()
    out_of: str | int | None = None
    exposure: str | None = None
    lower_limit: float | None = None
    upper_limit: float | None = None

    @classmethod
    def of(cls, **options: Any) -> "Spec":
        """Check options as users give them: lists may be text with commas, and `pcs` a count."""
        known = [field.name for field in fields(cls)]
        for name in options.keys() - set(known):
            raise unknown("option", name, known)
        for name in ("fixed_markers", "covariates", "factors", "interactions"):
            options[name] = tuple(dict.fromkeys(split_names(options.get(name))))
        options["classes"] = tuple(split_names(options.get("classes")))
        options["family"] = keyword_of(options.get("family"))
        options["pcs"] = _components(options.get("pcs") or 0)
        if options.get("model") is not None:
            options["model"] = model_name(options["model"])
        by_environment = options.get("marker_by_environment")
        options["marker_by_environment"] = (
            "all" if by_environment is True else by_environment or None
        )
        spec = cls(**options)
        spec._check()
        return spec

    def changed(self, **changes: Any) -> "Spec":
        """These options with some `changes`. A new family drops those that it does not take."""
        options = asdict(self)
        if (family := keyword_of(changes.get("family", self.family))) != self.family:
            options |= dict.fromkeys(set(OPTIONS) - set(family_class(family).options))
            options["trial_scales"] |= family == GAUSSIAN
        return Spec.of(**options | changes)

    def new_family(self) -> Family:
        """The family, on no records yet."""
        return family_of(self.family, vars(self))

    @property
    def factor_analytic(self) -> bool:
        """Whether the environments load on genetic factors."""
        return self.marker_by_environment == "factors"

    @property
    def screening(self) -> dict[str, bool]:
        """The options of `data.screen.screen`."""
        return {name: getattr(self, name) for name in KEEP_ALL}

    @property
    def own_trials(self) -> bool:
        """Whether each trial is to have its own scale and precision."""
        stated = self.pool_replicates or self.residual_by_environment is not None
        return self.trial_scales and not (stated or self.factor_analytic)

    def _check(self) -> None:
        if self.spatial not in SPATIAL:
            raise unknown("spatial model", self.spatial, SPATIAL)
        for name in set(self.interactions) - set(INTERACTIONS):
            raise unknown("kind of interaction", name, INTERACTIONS)
        if self.marker_by_environment not in (None, *BY_ENVIRONMENT):
            raise unknown("marker_by_environment", self.marker_by_environment, BY_ENVIRONMENT)
        if self.factor_analytic and (self.pool_replicates or self.line_by_environment is False):
            raise InputError(
                "A factor model gives each environment its own residual and line_by_environment. "
                "Leave out pool_replicates and line_by_environment."
            )
        if self.factor_analytic and self.family != GAUSSIAN:
            raise InputError(
                f"A factor model is for Gaussian records, not the family {self.family}. Use "
                "--family gaussian, or marker_by_environment 'all'."
            )
        if self.family == GAUSSIAN and not self.trial_scales:
            raise InputError(
                "trial_scales is for a family that you name, other than gaussian. For Gaussian "
                "trials that are alike, use residual_by_environment=False."
            )
        if self.prior_scale is not None and not 0 < self.prior_scale < np.inf:
            raise InputError(
                f"prior_scale is a variance and must be positive, not {self.prior_scale}."
            )
        if self.pool_replicates and (self.line_by_environment or self.residual_by_environment):
            raise InputError(
                "pool_replicates means one residual variance and no line_by_environment term. "
                "Leave out one of these options."
            )
        if self.squared_pcs and not self.pcs:
            raise InputError("squared_pcs needs components to square. Give pcs too.")


def model_name(name: str) -> str:
    """A model's name, whatever its case, and with × or a hyphen as the papers write it."""
    key = str(name).casefold().replace("×", "x").replace("-", "").strip()
    for model in MODELS:
        if key == model.casefold():
            return model
    raise unknown("model", name, MODELS)


def _components(pcs: int | str | Iterable[int]) -> tuple[int, ...]:
    """k stands for the first k components; a list, or text with a comma, names them."""
    try:
        if isinstance(pcs, str):
            pcs = [int(part) for part in split_names(pcs)] if "," in pcs else int(pcs)
        chosen = list(pcs) if isinstance(pcs, Iterable) else [*range(1, min(pcs, 1001) + 1)]
        if all(k == int(k) and 0 < k <= 1000 for k in chosen) and (chosen or pcs in (0, [], ())):
            return tuple(sorted({int(k) for k in chosen}))
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"pcs must be a count from 0 to 1,000, or a list of components such as 1,3,4; not {pcs!r}."
    )
