"""Simulated genomes: a map, structured founders, and families of inbred lines."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

CHROMOSOME_CM = 150.0
_ANCESTORS = 12  # haplotypes that found each group
_GENERATIONS = 3  # of random mating within a group, which give linkage disequilibrium
_WIDE_CROSSES = 0.2  # share of families whose parents need not be of one group


def make_map(
    rng: np.random.Generator, loci: int, subgenomes: Mapping[str, float], chromosomes: int
) -> pd.DataFrame:
    """A map of so many `loci` at uniform positions in cM.

    Each of the `subgenomes` (letter → weight) has so many `chromosomes`, and its share of the loci.
    """
    names = [(f"{k + 1}{letter}", letter) for k in range(chromosomes) for letter in subgenomes]
    weights = np.array([subgenomes[letter] for _, letter in names], dtype=float)
    ends = np.round(np.cumsum(weights) / weights.sum() * (loci - len(names))).astype(int)
    counts = np.diff(ends, prepend=0) + 1
    positions = [np.sort(rng.uniform(0, CHROMOSOME_CM, count)).round(4) for count in counts]
    return pd.DataFrame(
        {
            "marker": [
                f"S{name}_{k + 1}"
                for (name, _), count in zip(names, counts, strict=True)
                for k in range(count)
            ],
            "chromosome": np.repeat([name for name, _ in names], counts),
            "position": np.concatenate(positions),
            "subgenome": np.repeat([letter for _, letter in names], counts),
        }
    )


def breed(
    rng: np.random.Generator,
    loci: pd.DataFrame,
    lines: int,
    families: int,
    groups: int,
    divergence: float,
) -> tuple[np.ndarray, pd.DataFrame]:
    """Dosages at `loci` (int8, 0 or 2) of so many doubled haploid `lines`, and their pedigree.

    The lines are of biparental `families`, whose founders are in `groups` with an Fst of
    `divergence`.
    """
    per_group = max(2, -(-families // groups))
    founders = np.vstack(
        [
            _found_group(rng, loci, frequency, per_group)
            for frequency in _group_frequencies(rng, len(loci), groups, divergence)
        ]
    )
    group = np.arange(families) % groups
    first, second = (group * per_group + p for p in _pairs(rng, per_group, families))
    anywhere = (first + rng.integers(1, len(founders), families)) % len(founders)
    second = np.where(rng.random(families) < _WIDE_CROSSES, anywhere, second)
    family = np.arange(lines) * families // lines
    dosage = _cross(rng, loci, founders, first[family], second[family])
    dosage *= 2
    pedigree = pd.DataFrame(
        {
            "line": numbered("L", lines),
            "family": numbered("F", families)[family],
            "group": numbered("G", groups)[group[family]],
            "parent1": numbered("P", len(founders))[first[family]],
            "parent2": numbered("P", len(founders))[second[family]],
        }
    )
    return dosage, pedigree


def numbered(prefix: str, count: int) -> np.ndarray:
    """`count` names with this `prefix` that sort in their order: L01, L02, ..."""
    return np.array([f"{prefix}{k + 1:0{len(str(count))}}" for k in range(count)], dtype=object)


def _group_frequencies(
    rng: np.random.Generator, loci: int, groups: int, divergence: float
) -> np.ndarray:
    """Balding and Nichols's model, in which `divergence` is the groups' Fst."""
    common = np.broadcast_to(rng.uniform(0.1, 0.9, loci), (groups, loci))
    if divergence == 0:
        return common
    size = (1 - divergence) / divergence
    return rng.beta(common * size, (1 - common) * size)


def _found_group(
    rng: np.random.Generator, loci: pd.DataFrame, frequency: np.ndarray, size: int
) -> np.ndarray:
    haplotypes = (rng.random((_ANCESTORS, len(loci))) < frequency).astype(np.int8)
    for count in [4 * _ANCESTORS] * (_GENERATIONS - 1) + [size]:
        haplotypes = _cross(rng, loci, haplotypes, *_pairs(rng, len(haplotypes), count))
    return haplotypes


def _pairs(rng: np.random.Generator, parents: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    first = rng.integers(parents, size=count)
    return first, (first + rng.integers(1, parents, count)) % parents


def _cross(
    rng: np.random.Generator,
    loci: pd.DataFrame,
    haplotypes: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> np.ndarray:
    """A gamete from each pair of haplotypes, with crossovers as a Poisson process (Haldane)."""
    count = len(first)
    gametes = np.empty((count, len(loci)), dtype=np.int8)
    position = loci["position"].to_numpy()
    for members in loci.groupby("chromosome", sort=False).indices.values():
        span = slice(members[0], members[-1] + 1)
        switches = np.zeros((count, len(members) + 1), dtype=bool)
        switches[:, 0] = rng.random(count) < 0.5
        gamete = np.repeat(np.arange(count), rng.poisson(CHROMOSOME_CM / 100, count))
        before = np.searchsorted(position[span], rng.uniform(0, CHROMOSOME_CM, len(gamete)))
        np.logical_xor.at(switches, (gamete, before), True)
        from_first = np.logical_xor.accumulate(switches[:, :-1], axis=1)
        gametes[:, span] = np.where(from_first, haplotypes[first, span], haplotypes[second, span])
    return gametes
