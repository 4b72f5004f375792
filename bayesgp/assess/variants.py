"""The models of a comparison, brought onto the same markers and records."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bayesgp.errors import InputError, Note
from bayesgp.io.names import split_names
from bayesgp.model.base import BaseModel
from bayesgp.model.complete_cases import complete_records
from bayesgp.model.genome import Genome
from bayesgp.model.inputs import Inputs, checked_terms
from bayesgp.model.spec import Spec, model_name

type Variant = str | Mapping[str, Any] | BaseModel
type Variants = str | Sequence[Variant] | Mapping[str, Variant]

_UNSTATED = ("line_by_environment", "residual_by_environment")  # switches whose default is None
_LISTS = ("pcs", "fixed_markers", "covariates", "factors", "interactions", "terms", "classes")


def variant_inputs(base: BaseModel, models: Variants) -> dict[str, Inputs]:
    """What each model is built from, by its label.

    A variant is a model; a dict of the options in which it differs from `base`; or the same as
    text, such as "GxG" or "GxG:pcs=5:squared_pcs", with + between the items of
    a list (pcs=1+3).
    """
    given = split_names(models) if isinstance(models, str) else models
    entries = given.items() if isinstance(given, Mapping) else [(None, own) for own in given]
    found: dict[str, Inputs] = {}
    base.refuse_edits()
    start = _as_asked(base)
    for label, variant in entries:
        if isinstance(variant, BaseModel):
            variant.refuse_edits()
            own, inputs = variant.name, _as_asked(variant)
        else:
            own, changes = _parse(variant) if isinstance(variant, str) else ("", dict(variant))
            name = model_name(changes.get("model") or base.name)
            family = changes.get("family", start.spec.family)
            options: dict[str, Any] = asdict(start.spec.changed(family=family))
            options["three_way"] &= name == base.name
            options |= changes | {"model": name if name != base.name else base.spec.model}
            prior, terms = (
                options.pop(key, getattr(base.extras, key)) for key in ("prior", "terms")
            )
            extras = replace(start.extras, prior=prior, terms=checked_terms(terms))
            spec = Spec.of(**options)
            own, inputs = own or name, replace(start, spec=spec, extras=extras)
        if (label := str(label or own)) in found:
            raise InputError(f"Two models are called {label!r}. Drop one, or name them in a dict.")
        found[label] = inputs
    if not found:
        raise InputError("No model was named. Give some, such as G,GxG.")
    return found


def build_variants[M: BaseModel](
    base: M, variants: Mapping[str, Inputs]
) -> tuple[dict[str, M], tuple[Note, ...]]:
    """The models on the markers and the records that all of them can use."""
    notes: list[Note] = []
    if len(variants) > 1:
        variants = _same_markers(_same_records(base, variants), notes)
    models = {label: _build(base, inputs) for label, inputs in variants.items()}
    if len({model.records.table["row"].to_numpy().tobytes() for model in models.values()}) > 1:
        raise InputError(
            "The models set aside different records. Give them the same keep_zeros, keep_outliers "
            "and keep_constant."
        )
    own = (note for model in models.values() for note in model.notes)
    return models, tuple(dict.fromkeys([*own, *notes]))


def _as_asked(model: BaseModel) -> Inputs:
    """A model's inputs before the data chose any "top" marker, so that each fold chooses anew."""
    asked = getattr(model, "top_search", None)
    names, notes = asked or (model.spec.fixed_markers, model.extras.notes)
    spec, extras = replace(model.spec, fixed_markers=names), replace(model.extras, notes=notes)
    return replace(model.inputs, spec=spec, extras=extras)


def _parse(text: str) -> tuple[str, dict[str, Any]]:
    name, *settings = (part.strip() for part in text.split(":"))
    changes: dict[str, Any] = {"model": model_name(name)}
    for setting in settings:
        key, _, value = (part.strip() for part in setting.partition("="))
        key = key.lstrip("-").replace("-", "_")
        if key == "prior_scale":
            raise InputError("Models that are compared share one prior_scale. Give it once.")
        flags = {"": True, "true": True, "false": False}
        switch = isinstance(getattr(Spec, key, None), bool) or key in _UNSTATED
        if switch != (value.casefold() in flags) and key != "marker_by_environment":
            Spec.of(**{key: getattr(Spec, key, None)} if key not in ("prior", "terms") else {})
            wanted = "is true or false" if switch else "needs a value, as in pcs=5"
            raise InputError(f"In the model {text!r}, {key} {wanted}.")
        changes[key] = flags.get(
            value.casefold(), value.replace("+", ",") if key in _LISTS else value
        )
    return ":".join([changes["model"], *settings]), changes


def _build[M: BaseModel](base: M, inputs: Inputs) -> M:
    joint, usual = (extras.provenance.get("joint") for extras in (inputs.extras, base.extras))
    if (joint is None) != (usual is None):
        raise InputError("Models of one trait and joint models do not compare. Assess each alone.")
    same = inputs.genotypes is base.genome.genotypes and joint == usual
    same &= inputs.extras.error_covariance is base.extras.error_covariance
    same &= inputs.extras.environment_covariates is base.extras.environment_covariates
    if not same or inputs.extras.terms != base.extras.terms:
        return type(base).of(inputs)
    model = base if inputs.records is base.source else base.with_records(inputs.records)
    before = asdict(_as_asked(base).spec)
    if changes := {k: v for k, v in asdict(inputs.spec).items() if v != before[k]}:
        model = model.with_options(**changes)
    prior = inputs.extras.prior
    return model if prior is base.extras.prior else model.with_prior(prior)


def _same_records(base: BaseModel, variants: Mapping[str, Inputs]) -> dict[str, Inputs]:
    core, complete = ["row", "line", "environment", "value"], base.source
    for label, inputs in variants.items():
        if not inputs.records.table[core].equals(base.source.table[core]):
            raise InputError(
                f"The model {label!r} has other records than the first. Compare models of one "
                "trait, in the same environments of the same data."
            )
        complete = complete_records(complete, inputs.spec)
    return {label: replace(inputs, records=complete) for label, inputs in variants.items()}


def _same_markers(variants: Mapping[str, Inputs], notes: list[Note]) -> dict[str, Inputs]:
    """A marker that some model cannot place leaves the kernels of all."""
    kernel_markers, used = {}, []
    for label, inputs in variants.items():
        named = tuple(name for name in inputs.spec.fixed_markers if name != "top")
        plain = replace(inputs.spec, pcs=(), squared_pcs=False, fixed_markers=named)
        genome, names = Genome(inputs.genotypes, plain), inputs.genotypes.markers.index
        kernel_markers[label] = names[genome.coding.columns]
        used.append({*kernel_markers[label], *names[genome.fixed.columns]})
    common, found = set.intersection(*used), dict(variants)
    lost: dict[str, None] = {}
    for label, inputs in variants.items():
        if extra := [name for name in kernel_markers[label] if name not in common]:
            markers = inputs.genotypes.markers
            barred = np.logical_or(markers["fixed_only"], markers.index.isin(extra))
            genotypes = replace(inputs.genotypes, markers=markers.assign(fixed_only=barred))
            found[label] = replace(inputs, genotypes=genotypes)
            lost |= dict.fromkeys(extra)
    if lost:
        message = f"{len(lost):,} markers that some model cannot use were left out of all"
        notes.append(Note("same markers", message, tuple(lost)))
    return found
