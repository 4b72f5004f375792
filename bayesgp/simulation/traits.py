"""Simulated genetic values: additive QTL, epistasis between subgenomes, and major genes."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, unknown

ENVIRONMENTAL = (
    "environment",
    "year",
    "location",
    "block",
    "incomplete_block",
    "row",
    "column",
    "trend",
    "line_effect",
    "line_by_year",
    "line_by_location",
    "line_by_environment",
    "residual",
)
_GENE_FREQUENCY = 0.3


def expand_variances(
    given: Mapping[str, float], subgenomes: Sequence[str], genes: Sequence[str]
) -> dict[str, float]:
    """Each term's variance, for these `subgenomes` and major `genes`.

    Of those `given`, `additive` and `epistatic` are split evenly. The rest are zero.
    """
    pairs = ["x".join(pair) for pair in combinations(subgenomes, 2)]
    pairs = pairs or [f"{subgenomes[0]}x{subgenomes[0]}"]
    split = {"additive": list(subgenomes), "epistatic": pairs}
    variances = dict.fromkeys([*subgenomes, *pairs, *genes, *ENVIRONMENTAL], 0.0)
    for name, variance in given.items():
        if name not in variances and name not in split:
            raise unknown("term in variances", name, [*split, *variances])
        if not 0 <= variance < np.inf:
            raise InputError(f"The variance of {name} is {variance}. Give zero or more.")
        terms = split.get(name, [name])
        for term in terms:
            variances[term] += variance / len(terms)
    return variances


def correlated(rng: np.random.Generator, count: int, root: np.ndarray) -> np.ndarray:
    """Standard normal draws, count × traits, whose correlation matrix is root @ root.T."""
    return rng.standard_normal((count, len(root))) @ root.T


def correlation_root(name: str, correlation: float | np.ndarray, traits: int) -> np.ndarray:
    """A square root of the `correlation` among so many `traits`: a matrix, or one common value.

    `name` is what a refusal calls it.
    """
    matrix = np.array(correlation, dtype=float)
    if matrix.ndim == 0:
        matrix = np.where(np.eye(traits, dtype=bool), 1.0, matrix)
    shaped = matrix.shape == (traits, traits) and np.allclose(matrix, matrix.T)
    if shaped and np.allclose(matrix.diagonal(), 1):
        values, vectors = np.linalg.eigh(matrix)
        if values[0] > -1e-10:
            return (vectors * np.sqrt(values.clip(0))) @ vectors.T
    raise InputError(
        f"{name} = {correlation} is not possible among {traits} traits. Give one value, from "
        f"{-1 / max(1, traits - 1):.2g} to 1, or a correlation matrix."
    )


def place_genes(
    rng: np.random.Generator, loci: pd.DataFrame, dosage: np.ndarray, count: int
) -> list[int]:
    """The places among `loci` of `count` major genes, each with a common allele in `dosage`.

    Each has a chromosome of its own while there are enough.
    """
    distance = np.abs(dosage.mean(axis=0) / 2 - _GENE_FREQUENCY)
    chromosomes = list(loci.groupby("chromosome", sort=False).indices.values())
    order, places = rng.permutation(len(chromosomes)), []
    for k in range(count):
        members = chromosomes[order[k % len(order)]]
        places.append(int(members[distance[members].argmin()]))
        distance[places[-1]] = np.inf
    return places


def genetic_values(
    rng: np.random.Generator,
    loci: pd.DataFrame,
    dosage: np.ndarray,
    causal: np.ndarray,
    genes: Mapping[str, int],
    variances: Mapping[str, float],
    root: np.ndarray,
    traits: Sequence[str],
) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """Each genetic term's values (lines × traits), with `additive` and `total`, and the effects.

    `causal` and `genes` are places among the `loci`, and `root` is a square root of the traits'
    correlation matrix. An epistatic term sums products of two centred dosages, one from each
    subgenome, so its covariance is the Hadamard product that the models use. Effects are scaled so
    that a term's variance among the lines is exactly the one asked for. Major genes act on every
    trait.
    """
    subgenome, marker = loci["subgenome"].to_numpy(), loci["marker"].to_numpy()
    pools = {name: causal[subgenome[causal] == name] for name in pd.unique(subgenome)}
    values, tables = {}, []
    for term, variance in variances.items():
        if term in ENVIRONMENTAL:
            continue
        if term in genes:
            places, effects = [np.array([genes[term]])], np.ones((1, len(traits)))
        else:
            parts = [pools[name] for name in term.split("x")]
            pairs = len(causal) if all(map(len, parts)) else 0
            places = parts if len(parts) == 1 else [rng.choice(part, pairs) for part in parts]
            effects = correlated(rng, len(places[0]), root)
        design = np.prod([dosage[:, at] - dosage[:, at].mean(axis=0) for at in places], axis=0)
        value = design @ effects
        value -= value.mean(axis=0)
        spread = value.std(axis=0)
        if variance and not spread.all():
            raise InputError(f"No QTL of term {term} segregates. Ask for more lines or QTL.")
        scale = np.sqrt(variance) / np.where(spread > 0, spread, 1)
        values[term] = value * scale
        partner = marker[places[1]] if len(places) > 1 else ""
        columns = {"term": term, "marker": marker[places[0]], "partner": partner}
        tables += [
            pd.DataFrame({"trait": trait, **columns, "effect": effect})
            for trait, effect in zip(traits, (effects * scale).T, strict=True)
        ]
    total = np.sum(list(values.values()), axis=0)
    values["additive"] = np.sum([values[term] for term in (*pools, *genes)], axis=0)
    values["total"] = total
    table = pd.concat(tables, ignore_index=True)
    return values, table[table["effect"] != 0].reset_index(drop=True)
