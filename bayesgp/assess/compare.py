"""Comparing models: leave-one-line-out density, Bayes factors, AIC and likelihood-ratio tests."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations, permutations
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp import cores
from bayesgp.assess.elpd import line_densities
from bayesgp.assess.evidence import log_evidence
from bayesgp.assess.family_scores import require_same_events
from bayesgp.assess.ratio_tests import ratio_test
from bayesgp.assess.result import Result, run_details
from bayesgp.assess.trial_evidence import trial_evidence
from bayesgp.assess.variants import Variants, build_variants, variant_inputs
from bayesgp.errors import Note
from bayesgp.inference.chains import Settings, generator
from bayesgp.inference.estimate import Estimates, Reml
from bayesgp.inference.posterior import Posterior
from bayesgp.inference.samplers import companion, posterior_of
from bayesgp.linalg.matrices import independent_columns
from bayesgp.model.inputs import Inputs
from bayesgp.progress import progress as progress_bar
from bayesgp.solvers.mixed import MixedModel
from bayesgp.solvers.traits.joint import AnyModel, JointModel

_MIMIC = (
    "Additive loci that the markers miss can mimic epistasis, so evidence for an epistatic term is "
    "not proof of interacting genes"
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Result):
    """`comparison` is in order of `elpd`, which compares any of the models. Restricted likelihoods
    do not compare across fixed effects, so if those differ `log_evidence`, `loglik` and `aic` are
    left empty, and `bayes_factors` and `tests` hold only the pairs that share a `fixed_effects`
    label. `idata` has each model's draws, for ArviZ. Joint models have no `tests`."""

    kind: ClassVar = "compare"
    headlines: ClassVar = {
        "comparison": "Models, by leave-one-line-out predictive density (elpd)",
        "bayes_factors": "Bayes factors, for the model over the baseline",
        "tests": "Likelihood-ratio tests of nested models",
    }

    comparison: pd.DataFrame
    bayes_factors: pd.DataFrame
    tests: pd.DataFrame
    pointwise: pd.DataFrame
    idata: dict[str, xr.DataTree]


def compare(
    model: AnyModel,
    models: Variants | None = None,
    *,
    no_line_effect: bool = False,
    refit_above: float | None = None,
    seed: int = 1,
    ess: int = 400,
    sampler: str = "auto",
    progress: bool = True,
) -> Comparison:
    """Compare variants of a model on the same markers, records and prior scale.

    Parameters
    ----------
    model
        A `Model`; or a `MultiTraitModel`, where a line's density is that of all its traits.
    models
        As for `cv`. The default is G and GxG; for one trait, also ABD and ABDxABD if the map has
        subgenomes.
    no_line_effect
        Do not add `line_effect` to the models when epistasis is judged and that term is identified.
    refit_above
        The Pareto k above which a line's density comes from a refit. Default: ArviZ's threshold,
        for lines whose largest importance weight is over twice the mean. Only a Gaussian model with
        no large loci, and no parameters for each trial, is refitted.
    seed, ess, sampler, progress
        As for `Model.sample`.

    Returns
    -------
    Comparison
        The models in order of their predictive density, with Bayes factors and tests.

    Examples
    --------
    >>> import bayesgp as bgp
    >>> model = bgp.Model(bgp.simulate(40, 105).dataset(), "grain_yield", "G")
    >>> bgp.compare(model, "G,GxG", ess=100).bayes_factors[["model", "baseline"]].values.tolist()
    [['GxG', 'G']]
    """
    settings, rng = Settings(sampler, ess), generator(seed)
    inputs = variant_inputs(model, _usual_models(model) if models is None else models)
    inputs, added = _judging_epistasis(model, inputs, no_line_effect)
    variants, notes = build_variants(model, inputs)
    require_same_events(variants)
    if any("top" in own.spec.fixed_markers for own in inputs.values()):
        message = "A top marker was chosen with all the records, which flatters it; `cv` does not"
        added += (Note("top marker", message),)
    labels = _fixed_effect_labels(variants)
    unlike = len(set(labels.values())) > 1
    if unlike or len({own.spec.prior_scale for own in variants.values()}) > 1:
        scale = next(iter(variants.values())).prior_scale
        variants = {name: own.with_prior(own.extras.prior, scale) for name, own in variants.items()}
    if unlike:
        message = (
            "The models' fixed effects differ, so only elpd ranks them. Bayes factors, AIC and "
            "tests are given only for pairs with the same fixed_effects label"
        )
        added += (Note("different fixed effects", message),)
    rows: list[dict[str, Any]] = []
    points, trees = [], {}
    with progress_bar("Comparing", progress) as update:
        remls = dict(zip(variants, cores.spread(companion, variants.values()), strict=True))
        for (name, own), stream in zip(variants.items(), rng.spawn(len(variants)), strict=True):
            update(len(rows), len(variants))
            row, lines, trees[name] = _assess(own, settings, refit_above, stream)
            fitted = {key: getattr(remls[name], key, np.nan) for key in ("loglik", "aic")}
            rows.append({"model": name} | row | {"fixed_effects": labels[name]} | fitted)
            lines.insert(0, "model", name)
            points.append(lines)
            if not own.marginal and len(doubtful := lines["line"][lines["pareto_k"] > 0.7]):
                message = (
                    f"The elpd of {name} is doubtful for {len(doubtful):,} lines, whose Pareto k "
                    "is over 0.7. Such a model is not refitted; `cv` judges it without this doubt"
                )
                added += (Note("doubtful elpd", message, tuple(doubtful)),)
    table = pd.DataFrame(rows)
    best = points[int(table["elpd"].argmax())]["elpd"]
    table.insert(3, "elpd_diff", [(own["elpd"] - best).sum() for own in points])
    table.insert(4, "diff_se", [_sum_error(own["elpd"] - best, 0) for own in points])
    factors = _bayes_factors(table)
    if unlike:
        table[["log_evidence", "log_evidence_se", "loglik", "aic"]] = np.nan
    options = {"models": list(variants), "no_line_effect": no_line_effect, "ess": ess}
    return Comparison(
        title=f"Comparison of {len(variants)} models of {model.trait}, seed {seed}",
        details=run_details(model, seed, **options, sampler=sampler, refit_above=refit_above),
        notes=(*notes, *added),
        comparison=table.sort_values("elpd", ascending=False, ignore_index=True),
        bayes_factors=factors,
        tests=_tests(remls, labels),
        pointwise=pd.concat(points, ignore_index=True),
        idata=trees,
    )


def _assess(
    model: AnyModel, settings: Settings, refit_above: float | None, rng: np.random.Generator
) -> tuple[dict[str, Any], pd.DataFrame, xr.DataTree]:
    """A model's row of the comparison, its lines' densities, and its draws."""
    posterior = posterior_of(model, rng)
    chains = posterior.leave_one_out(settings)
    lines, tree = line_densities(model, posterior, chains, settings, refit_above, rng)
    elpd, within = lines["elpd"].sum(), lines.pop("within").sum()
    row = {"elpd": elpd, "elpd_se": _sum_error(lines["elpd"], 1), "p_loo": within - elpd}
    row |= {"pareto_k": lines["pareto_k"].max(), "refits": int(lines["refitted"].sum())}
    if isinstance(model, MixedModel) and model.trials and not model.loci:
        chains.info["log_evidence"] = trial_evidence(model, chains, rng)
    row["log_evidence"], row["log_evidence_se"] = (
        log_evidence(model, chains, posterior.working, rng)
        if isinstance(posterior, Posterior)
        else chains.info.get("log_evidence", (np.nan, np.nan))
    )
    return row, lines, tree


def _sum_error(values: np.ndarray | pd.Series, ddof: int) -> float:
    """ArviZ takes `ddof` as 1 for a model's elpd, and as 0 for a difference."""
    return float(np.sqrt(len(values) * np.var(values, ddof=ddof)))


def _usual_models(model: AnyModel) -> list[str]:
    subgenomes = set(model.genome.genotypes.markers["subgenome"]) - {""}
    by_subgenome = len(subgenomes) > 1 and len(model.parts) == 1
    usual = ["G", "ABD", "GxG", "ABDxABD"] if by_subgenome else ["G", "GxG"]
    return list(dict.fromkeys([*usual, model.name]))


def _judging_epistasis(
    model: AnyModel, variants: dict[str, Inputs], no_line_effect: bool
) -> tuple[dict[str, Inputs], tuple[Note, ...]]:
    """The models with `line_effect`, if one is epistatic and lines span environments."""
    if not any(
        own.spec.model in ("GxG", "ABDxABD", "kin", "adaptive")
        or own.spec.interactions
        or any(term.epistatic for term in own.extras.terms)
        for own in variants.values()
    ):
        return variants, ()
    if isinstance(model, JointModel) and model.by_environment:  # it has such a term already
        return variants, (Note("epistasis", _MIMIC),)
    if not any(part.layout.spans for part in model.parts):
        message = (
            f"{_MIMIC}. No line is in two environments, so line_effect cannot guard against it"
        )
        return variants, (Note("epistasis", message),)
    if no_line_effect:
        return variants, (Note("epistasis", _MIMIC),)
    message = f"{_MIMIC}. To lessen that, every model has line_effect (--no-line-effect omits it)"
    variants = {
        n: replace(own, spec=replace(own.spec, line_effect=True)) for n, own in variants.items()
    }
    return variants, (Note("epistasis", message),)


def _fixed_effect_labels(models: dict[str, AnyModel]) -> dict[str, str]:
    """X1, X2 and so on: the same for models whose fixed effects span the same space, and that
    keep as many plots of lines without genotypes."""
    spaces: list[Any] = []
    labels = {}
    for name, model in models.items():
        own, others = model.design.matrix, model.records.ungenotyped
        kept = 0 if others is None else len(others)
        for number, (space, count) in enumerate([*spaces, (own, kept)], 1):
            if count != kept:
                continue
            cross = (space.T @ own).toarray()
            gram = np.block(
                [[(space.T @ space).toarray(), cross], [cross.T, (own.T @ own).toarray()]]
            )
            if len(independent_columns(gram, np.diag(gram))) == own.shape[1] == space.shape[1]:
                labels[name] = f"X{number}"
                spaces += [(own, kept)] * (number > len(spaces))
                break
    return labels


def _bayes_factors(table: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for baseline, own in combinations(table.itertuples(), 2):
        factor = own.log_evidence - baseline.log_evidence
        if own.fixed_effects == baseline.fixed_effects and np.isfinite(factor):
            error = np.hypot(own.log_evidence_se, baseline.log_evidence_se)
            odds = np.exp(min(factor, 700))
            rows.append((own.model, baseline.model, factor, error, odds, own.aic - baseline.aic))
    columns = ["model", "baseline", "log_bayes_factor", "se", "bayes_factor", "aic_difference"]
    return pd.DataFrame(rows, columns=columns)


def _tests(estimates: Mapping[str, Estimates], labels: dict[str, str]) -> pd.DataFrame:
    """A covariance matrix that is zero under the null gives no mixture of χ², and so no test."""
    remls = {name: own for name, own in estimates.items() if isinstance(own, Reml)}
    rows = [
        (larger, null, *test)
        for null, larger in permutations(remls, 2)
        if labels[null] == labels[larger] and (test := ratio_test(remls[null], remls[larger]))
    ]
    return pd.DataFrame(rows, columns=["model", "null", "statistic", "df", "boundary", "p"])
