"""Which sets of markers a model uses, and how each genetic term is built from them."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note, unknown
from bayesgp.io.subgenomes import whole_chromosomes, why_no_subgenomes
from bayesgp.model.spec import Spec

MOST_SETS = 64
ALL = ("all", "")

type Key = tuple[str, str]  # a way of splitting the markers, and one of its labels


@dataclass(frozen=True)
class Recipe:
    """A kernel: the mean of Hadamard products of the marker sets' additive kernels."""

    name: str
    kind: str  # additive, epistatic or marker_by_environment
    products: tuple[tuple[Key, ...], ...]


@dataclass(frozen=True, eq=False)
class Plan:
    """The model's name, the markers in use, each set's places among them, and the recipes."""

    model: str
    used: np.ndarray
    sets: dict[Key, np.ndarray]
    recipes: tuple[Recipe, ...]
    notes: tuple[Note, ...]


def plan_terms(markers: pd.DataFrame, usable: np.ndarray, spec: Spec) -> Plan:
    """`usable` marks the polymorphic markers that are not fixed effects."""
    placed = (markers["subgenome"] != "").to_numpy()
    subgenomes = sorted_labels(markers["subgenome"][usable])
    model = spec.model or ("ABD" if len(subgenomes) > 1 else "G")
    if model == "none":
        for option in ("marker_by_environment", "interactions", "partition", "three_way"):
            if getattr(spec, option):
                raise InputError(
                    f"{option} needs marker terms, and the model 'none' has none. Leave it out, "
                    "or choose a model with markers."
                )
        return Plan(model, np.flatnonzero(usable), {}, (), ())
    interactions = spec.interactions or (("between",) if model == "ABDxABD" else ())
    by_subgenome = (
        (model in ("ABD", "ABDxABD") and not spec.partition)
        or spec.marker_by_environment == "subgenome"
        or set(interactions) - {"sets"}
    )
    if by_subgenome and len(subgenomes) < 2:
        raise InputError(
            f"This model needs two or more subgenomes. {why_no_subgenomes(markers[usable])}"
        )
    if model == "RRBLUP" and (spec.partition or interactions):
        raise InputError("RRBLUP has one variance for all markers. Use G or ABD with this option.")
    splits = {"all": pd.Series("", markers.index), "subgenome": markers["subgenome"]}
    keep = usable & placed if by_subgenome or spec.mapped_only else usable
    if spec.partition:
        splits["partition"] = partition_labels(markers, spec.partition)
        keep = keep & (splits["partition"] != "").to_numpy()
    if not keep.any():
        raise InputError("No marker is left for this model: none varies, or none is on the map.")
    if "homoeologous" in interactions:
        group = _groups(markers)
        splits["homoeolog"] = (group + "|" + markers["subgenome"]).where(group != "", "")
    splits = {split: labels[keep] for split, labels in splits.items()}
    keys = {split: [(split, x) for x in sorted_labels(labels)] for split, labels in splits.items()}
    recipes = _additive(model, keys) + _epistatic(model, interactions, keys, spec)
    if spec.marker_by_environment:
        parts = keys["subgenome"] if spec.marker_by_environment == "subgenome" else [ALL]
        recipes += [Recipe(f"{k[1] or 'G'}xE", "marker_by_environment", ((k,),)) for k in parts]
    if len(recipes) > MOST_SETS:
        raise InputError(
            f"This model has {len(recipes):,} genetic terms, and the limit is {MOST_SETS}. "
            "Merge some sets of markers."
        )
    needed = dict.fromkeys(key for r in recipes for product in r.products for key in product)
    sets = {key: np.flatnonzero(splits[key[0]] == key[1]) for key in needed}
    left = tuple(markers.index[usable & ~keep])
    message = f"{len(left):,} markers have no place on the map and were left out"
    notes = (Note("unplaced markers", message, left),) if left else ()
    return Plan(model, np.flatnonzero(keep), sets, tuple(recipes), notes)


def _additive(model: str, keys: dict[str, list[Key]]) -> list[Recipe]:
    if "partition" in keys or model in ("ABD", "ABDxABD"):
        parts = keys.get("partition") or keys["subgenome"]
        return [Recipe(key[1], "additive", ((key,),)) for key in parts]
    return [Recipe("marker" if model == "RRBLUP" else "G", "additive", ((ALL,),))]


def _epistatic(
    model: str, interactions: tuple[str, ...], keys: dict[str, list[Key]], spec: Spec
) -> list[Recipe]:
    products: list[tuple[Key, ...]] = [(ALL, ALL)] if model == "GxG" else []
    subgenomes = keys["subgenome"]
    if "between" in interactions:
        products += combinations(subgenomes, 2)
    if "within" in interactions:
        products += [(key, key) for key in subgenomes]
    if "sets" in interactions:
        if len(keys.get("partition", ())) < 2:
            raise InputError("Interactions between sets need a partition into two or more sets.")
        products += combinations(keys["partition"], 2)
    if spec.three_way:
        if "between" not in interactions or len(subgenomes) < 3:
            raise InputError("three_way needs the model ABDxABD and three or more subgenomes.")
        products += combinations(subgenomes, 3)
    recipes = [Recipe("x".join(k[1] or "G" for k in p), "epistatic", (p,)) for p in products]
    if "homoeologous" in interactions:
        pairs = combinations(keys["homoeolog"], 2)
        same = tuple(p for p in pairs if p[0][1].split("|")[0] == p[1][1].split("|")[0])
        if not same:
            raise InputError(
                "No two chromosomes share a number, so the homoeologs are not known. "
                "Add a column homoeologous_group to the map."
            )
        recipes.append(Recipe("homoeologous", "epistatic", same))
    return recipes


def partition_labels(markers: pd.DataFrame, by: str) -> pd.Series:
    """Each marker's set; "" leaves it out. In a column of the user's, a blank is `other`."""
    if by == "group":
        group = _groups(markers)
        return ("group" + group).where(group != "", "")
    if by not in markers:
        raise unknown("partition", by, ["group", *markers.select_dtypes(exclude="number")])
    if by == "chromosome":
        return whole_chromosomes(markers)
    labels = markers[by].astype("str").fillna("")
    return labels if by == "subgenome" else labels.replace("", "other")


def _groups(markers: pd.DataFrame) -> pd.Series:
    """The homoeologous group: the map's column of that name, else the chromosome's number."""
    if "homoeologous_group" in markers:
        return markers["homoeologous_group"].astype("str").fillna("")
    return whole_chromosomes(markers).str.extract(r"0*(\d+)", expand=False).fillna("")


def sorted_labels(labels: pd.Series) -> list[str]:
    found = [label for label in labels.unique() if label]
    return sorted(found, key=lambda label: (len(label) if label[0].isdigit() else 0, label))
