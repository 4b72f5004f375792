"""What a fit shows, in plain words."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesgp.errors import Note
from bayesgp.model.cautions import TOPICS
from bayesgp.model.inputs import EDITED, Extras
from bayesgp.report.line_table import on_scale
from bayesgp.report.page import chance, estimate, interval, listed
from bayesgp.report.splits import Split, splits
from bayesgp.terms.kind import Kind

if TYPE_CHECKING:
    from bayesgp.results.fit import Fit

SMALL = 0.1  # a share of the genetic variance below this is called negligible
_CAUTIONS = (*TOPICS, "convergence", "misplaced markers")
_INTERACTIONS = ("gaussian", "large_effects")  # their linear parts count as additive
_MIMICS = "Markers that miss additive genes can mimic epistasis."


def strength(log_factor: float) -> str:
    """A Bayes factor in a word: weak up to 3, and strong from 20."""
    return ("weak", "moderate", "strong")[np.searchsorted(np.log([3, 20]), abs(log_factor))]


def cautions(notes: Iterable[Note]) -> dict[str, str]:
    """What the data cannot support, as findings to put before all others."""
    found: dict[str, list[str]] = {}
    for note in notes:
        if note.topic in _CAUTIONS:
            found.setdefault(note.topic.capitalize(), []).append(f"{note}.")
    return {topic: " ".join(sentences) for topic, sentences in found.items()}


def other_than_interactions(extras: Extras) -> list[str]:
    """The names of a model's added terms that are neither additive nor interactions."""
    single = (term for term in extras.terms if term.epistatic and len(term.factors) == 1)
    return [term.name for term in single if term.keyword not in _INTERACTIONS]


def fit_findings(fit: Fit) -> dict[str, str]:
    """A few sentences on each topic of a fit, with any cautions first."""
    from bayesgp.assess.summaries import identification  # loads xarray, which other pages lack

    by_kind = {split.kind: split for split in splits(fit)}
    subgenomes = set(fit.inputs.genotypes.markers["subgenome"].unique()) - {""}
    found = cautions(fit.notes)
    if fit.inputs.extras.prior == EDITED:
        found["Edited model"] = (
            "PyMC drew these from a model that may have been edited. Variances and values are on "
            "the scale of its predictor, and the model is described here as it was before."
        )
    found["Heritability"] = _heritability(fit)
    if additive := by_kind.get("additive"):
        topic = "Subgenomes" if subgenomes >= set(additive.parts) else "Additive terms"
        found[topic] = _leader(additive)
    elif len(subgenomes) > 1:
        found["Subgenomes"] = "This model does not tell the subgenomes apart. ABD does."
    else:
        found["Subgenomes"] = "Not estimated: that needs a map with two or more subgenomes."
    moved = identification(fit)
    if others := other_than_interactions(fit.inputs.extras):
        found["Non-additive terms"] = (
            f"Such terms take {interval(fit.draws('epistatic_share'), '.0%')} of the genetic "
            f"variance. The tables call that epistatic, but it includes {listed(others)}, which "
            "may hold additive effects too. bayesgp compare weighs a model against another."
        )
    else:
        found["Epistasis"] = _epistasis(fit, moved, len(subgenomes) > 1)
    found["Not identified"] = unidentified(moved)
    return found | {"Highest line": _best(fit), "Checks": _checks(fit)}


def _heritability(fit: Fit) -> str:
    text = (
        f"The heritability of one record is {interval(fit.draws('heritability'))}: that is the "
        "share of its variance that the model calls genetic."
    )
    if "additive_heritability" in fit.idata["posterior"] and any(t.additive for t in fit.terms):
        text += f" The additive part alone is {interval(fit.draws('additive_heritability'))}."
    if "heritability_with_fixed_markers" in fit.idata["posterior"]:
        draws = fit.draws("heritability_with_fixed_markers")
        text += f" With the fixed markers counted, it is {interval(draws)}."
    if fit.options["pcs"]:
        text += " What the principal components explain is left out."
    return text


def _leader(split: Split) -> str:
    """The parts in order of their shares, and how sure the first place is."""
    means = split.posterior.mean(axis=0)
    first, *others = np.argsort(-means)
    leads = float(np.mean(split.posterior.argmax(axis=1) == first))
    rest = listed([f"{split.parts[k]} {means[k]:.0%}" for k in others[:4]])
    verdict = "matters most" if leads >= 0.9 else "probably matters most"
    name = split.parts[first]
    return (
        (f"{name} {verdict}." if leads >= 0.7 else "None clearly matters most.")
        + f" {name} has {interval(split.posterior[:, first], '.0%')} of the additive variance; "
        f"then {'come' if len(others) > 1 else 'comes'} {rest}. "
        f"The probability that {name} has the largest share is {chance(leads)}."
    )


def _epistasis(fit: Fit, moved: pd.DataFrame, mapped: bool) -> str:
    """The evidence is the factor by which the data multiply the odds of more than a small share.
    Half a draw is added to each side, so that the factor is finite and errs toward one."""
    if not any(term.epistatic for term in fit.terms):
        model = "ABDxABD" if mapped else "GxG"
        return (
            f"Not estimated: this model has no interactions. Fit {model}, or run bayesgp compare."
        )
    if not any(term.additive for term in fit.terms):
        return "Not estimated: with no additive term, the interactions take additive effects too."
    draws = fit.draws("epistatic_share")
    text = (
        f"Interactions take {interval(draws, '.0%')} of the genetic variance. The probability that "
        f"they take more than a tenth is {chance(float(np.mean(draws > SMALL)))}"
    )
    if "prior" not in fit.idata:
        return f"{text}. bayesgp compare weighs this model against an additive one."
    prior = fit.draws("epistatic_share", "prior")
    after, before = ((np.sum(d > SMALL) + 0.5) / (np.sum(d <= SMALL) + 0.5) for d in (draws, prior))
    text += f", from {chance(float(np.mean(prior > SMALL)))} under the prior."
    word = strength(np.log(after / before))
    if not 0.01 < np.mean(prior > SMALL) < 0.99:
        return f"The prior all but decides the matter, so this fit is no test of it. {text}"
    if word == "weak" or not moved["identified"][moved["of"] == "genetic"].all():
        return f"The data neither show epistasis nor rule it out. {text}"
    if after < before:
        return f"The evidence against epistasis is {word}. {text}"
    cells = fit.inputs.records.table.drop_duplicates(["line", "environment"])
    has_line_effect = any(term.kind is Kind.LINE_EFFECT for term in fit.terms)
    if not has_line_effect and cells["line"].duplicated().any():
        return (
            f"The evidence for epistasis looks {word}, but is not settled. {text} {_MIMICS} "
            "bayesgp compare allows for that, with line_effect in both models."
        )
    return f"The evidence for epistasis is {word}. {text} {_MIMICS}"


def unidentified(table: pd.DataFrame) -> str:
    """From `identification`. A term among others of its kind is judged by its share of them."""
    if table.empty:
        return "Not assessed, because this prior cannot be drawn from."
    vague = []
    for whole, part in table.groupby("of", sort=False):
        part = part[part["term"] == "genetic"] if whole == "total" else part
        lost = part["term"][~part["identified"]]
        if len(lost) == len(part) > 1:
            word = "among" if len(lost) > 2 else "between"
            vague.append(f"how the {whole} variance divides {word} {listed(lost)}")
        elif len(lost) and whole in ("total", "genetic"):
            vague.append(f"the {listed(lost)} share of the {whole} variance")
        elif len(lost):
            vague.append(f"the part of the {whole} variance that is due to {listed(lost)}")
    if not vague:
        return "Nothing: the data moved every split of the variance well away from its prior."
    return f"The data say little about {'; or about '.join(vague)}. There you see mostly the prior."


def _best(fit: Fit) -> str:
    draws = fit.line_draws("performance")
    table = fit.lines("performance")
    place = int(table["mean"].argmax())
    row = table.iloc[place]
    first = chance(np.mean(draws.argmax(axis=1) == place))
    return (
        f"{row['line']} has the highest performance, {estimate(row)} above the mean of the "
        f"phenotyped lines{on_scale(row)}. The probability that it truly ranks first is {first}."
    )


def _checks(fit: Fit) -> str:
    table = fit.variances()
    converged = not any(note.topic == "convergence" for note in fit.notes)
    text = (
        f"The chains {'converged' if converged else 'may not have converged'}: every variance has "
        f"at least {table['ess'].min():,.0f} effective draws, and the largest R-hat is "
        f"{table['r_hat'].max():.3f}."
    )
    if converged and round(table["r_hat"].max(), 3) > 1.01:
        text += " That suffices for so few draws. For final figures, raise --ess."
    if table["reml"].isna().all():
        tried = fit.sampling["sampler"] in ("tuned", "sparse", "nuts")
        why = "did not converge" if tried else "was not run"
        return f"{text} {fit.check} {why}, so it gives no check."
    if len(apart := table["term"][table["disagrees"]]):
        return f"{text} {fit.check} differs on {listed(apart)} by more than two posterior SDs."
    return f"{text} {fit.check} is within two posterior SDs on every variance."
