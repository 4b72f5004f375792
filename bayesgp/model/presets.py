"""The named models and their options, expanded to terms. Nothing else knows a preset's name."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from bayesgp.data.marker_sets import marker_labels, sorted_labels
from bayesgp.errors import InputError, Note
from bayesgp.io.subgenomes import why_no_subgenomes
from bayesgp.model.spec import Spec
from bayesgp.terms.additive import Additive, Ridge
from bayesgp.terms.average import Average
from bayesgp.terms.gaussian import Gaussian
from bayesgp.terms.independent import Independent
from bayesgp.terms.kin import Kin
from bayesgp.terms.large_effects import LargeEffects
from bayesgp.terms.term import Product, Term

MOST_TERMS = 64


@dataclass(frozen=True, eq=False)
class Preset:
    """A model's `name`, the `columns` of the markers that it uses, and its marker `terms`.
    Its `extras` have no fixed kernel, and are treated as if the user had given them."""

    name: str
    columns: np.ndarray
    terms: tuple[Term, ...] = ()
    notes: tuple[Note, ...] = ()
    extras: tuple[Term, ...] = ()


def expand(markers: pd.DataFrame, candidates: np.ndarray, spec: Spec) -> Preset:
    """The preset of `spec` on a map. `candidates` marks the markers that may enter a kernel."""
    subgenomes = sorted_labels(markers["subgenome"][candidates])
    name = spec.model or ("kin" if spec.factor_analytic else "ABD" if len(subgenomes) > 1 else "G")
    if name == "none":
        for option in ("marker_by_environment", "interactions", "partition", "three_way"):
            if getattr(spec, option):
                raise InputError(
                    f"{option} needs marker terms, and the model 'none' has none. Leave it out, "
                    "or choose a model with markers."
                )
        return Preset(name, np.flatnonzero(candidates))
    interactions = spec.interactions or (("between",) if name == "ABDxABD" else ())
    if name == "RRBLUP" and (spec.partition or interactions):
        raise InputError("RRBLUP has one variance for all markers. Use G or ABD with this option.")
    split = spec.partition or ("subgenome" if name in ("ABD", "ABDxABD") else None)
    needs_subgenomes = (
        (split and not spec.partition)
        or spec.marker_by_environment == "subgenome"
        or set(interactions) - {"sets"}
    )
    if needs_subgenomes and len(subgenomes) < 2:
        raise InputError(
            f"This model needs two or more subgenomes. {why_no_subgenomes(markers[candidates])}"
        )
    used = candidates.copy()
    if needs_subgenomes or spec.mapped_only:
        used &= (markers["subgenome"] != "").to_numpy()
    if spec.partition:
        used &= (marker_labels(markers, spec.partition) != "").to_numpy()
    if not used.any():
        raise InputError("No marker is left for this model: none varies, or none is on the map.")

    whole = Ridge() if name == "RRBLUP" else Additive()
    terms: list[Term] = [*_by_set(markers, used, split)] if split else [whole]
    terms += _epistatic(markers, used, name, interactions, spec)
    if spec.marker_by_environment == "subgenome":
        terms += [term * Independent("environment") for term in _by_set(markers, used, "subgenome")]
    elif spec.marker_by_environment:
        terms.append(Product(whole, Independent("environment"), name="GxE"))
    if len(terms) > MOST_TERMS:
        raise InputError(
            f"This model has {len(terms):,} genetic terms, and the limit is {MOST_TERMS}. "
            "Merge some sets of markers."
        )
    left = tuple(markers.index[candidates & ~used])
    message = f"{len(left):,} markers have no place on the map and were left out"
    notes = (Note("unplaced markers", message, left),) if left else ()
    extras = (Gaussian(), LargeEffects()) if name == "adaptive" else ()
    return Preset(name, np.flatnonzero(used), tuple(terms), notes, extras)


def _by_set(
    markers: pd.DataFrame, used: np.ndarray, by: str, corrected: bool = True
) -> list[Additive]:
    labels = sorted_labels(marker_labels(markers, by)[used])
    return [Additive(label, by, corrected) for label in labels]


def _epistatic(
    markers: pd.DataFrame, used: np.ndarray, name: str, interactions: tuple[str, ...], spec: Spec
) -> list[Term]:
    corrected = not (spec.uncorrected_epistasis and spec.pcs)
    by_set = partial(_by_set, markers, used, corrected=corrected)
    whole, subgenomes = Additive(corrected=corrected), by_set("subgenome")
    of_model: dict[str, list[Term]] = {"GxG": [whole * whole], "kin": [Kin(corrected)]}
    terms = of_model.get(name, [])
    if "between" in interactions:
        terms += [a * b for a, b in combinations(subgenomes, 2)]
    if "within" in interactions:
        terms += [a * a for a in subgenomes]
    if "sets" in interactions:
        if not spec.partition or len(sets := by_set(spec.partition)) < 2:
            raise InputError("Interactions between sets need a partition into two or more sets.")
        terms += [a * b for a, b in combinations(sets, 2)]
    if spec.three_way:
        if "between" not in interactions or len(subgenomes) < 3:
            raise InputError("three_way needs the model ABDxABD and three or more subgenomes.")
        terms += [a * b * c for a, b, c in combinations(subgenomes, 3)]
    if "homoeologous" in interactions:
        pairs = combinations(by_set("homoeolog"), 2)  # labelled group|subgenome
        same_group = [a * b for a, b in pairs if a.name.split("|")[0] == b.name.split("|")[0]]
        if not same_group:
            raise InputError(
                "No two chromosomes share a number, so the homoeologs are not known. "
                "Add a column homoeologous_group to the map."
            )
        terms.append(Average("homoeologous", *same_group))
    return terms
