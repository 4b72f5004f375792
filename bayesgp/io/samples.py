"""The names of lines within the names that labs and their software give to samples."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from bayesgp.io.genotypes import Genotypes, line_index
from bayesgp.io.names import match_names
from bayesgp.io.repeats import merge_repeats

# In each form the first group is the line. These can mean nothing else.
_PLAIN_FORMS = (
    r"(.+):[^:]+:\d+:[^:]+",  # TASSEL's line:flowcell:lane:id
    r"(?:.*[/\\])?(.+?)(?:[._](?:sort|sorted|dedup|rmdup|markdup|bwa|rg))*\.(?:bam|cram|CEL)",
    r"(?:.*[/\\])?(.+?)\.(?:fastq|fq|g\.vcf)(?:\.gz)?",
)
_DOUBLED = r"(.+)_\1"  # PLINK's family_individual, with the line as both
# These could be a line's own name, so they need the known lines to bear them out.
_LIKELY_FORMS = (
    r"([^:]+):.+",
    r"(.+)_S\d+(?:_L\d{3})?(?:_R[12](?:_001)?)?",  # Illumina's sample and lane
    r"(.+?)(?:[_-]P(?:late)?\d+)?[_-][A-H](?:0[1-9]|1[0-2])",  # plate and well
    r"X(\d.*)",  # R's prefix to a digit
    r"[^_]+_(.+)",  # PLINK's family_individual
    *(  # a name with a letter in it, among a lab's other fields
        f"(?:[^_|]+[_|]){{{before}}}(.*[A-Za-z].*)(?:[_|][^_|]+){{{after}}}"
        for before, after in product(range(4), range(3))
    ),
)
_MOST_CONFLICTS = 0.1  # of the calls of two samples of one line


def with_line_names(genotypes: Genotypes, known: Collection[str] = ()) -> Genotypes:
    """The genotypes under their lines' names, with notes on what was renamed.

    `known` are the lines named elsewhere, as in the phenotypes. Where they are the samples' names,
    nothing changes. Samples of one line are merged, unless their calls show different lines.
    """
    samples = genotypes.lines.tolist()
    if set(known).issuperset(samples) or (names := _line_names(samples, list(known))) == samples:
        return genotypes
    lines, unlike = pd.Series(names), []
    for _, same in lines[lines.duplicated(keep=False)].groupby(lines):
        if _conflict(genotypes.dosage[same.index]) > _MOST_CONFLICTS:
            lines[same.index] = [samples[i] for i in same.index]
            unlike.append(" / ".join(lines[same.index]))
    changed = [f"{old} → {new}" for old, new in zip(samples, lines, strict=True) if old != new]
    dosage = genotypes.dosage.copy() if lines.duplicated().any() else genotypes.dosage
    renamed = replace(genotypes, lines=line_index(lines), dosage=dosage)
    return merge_repeats(
        renamed.noting("sample names", "{n} sample name[s] [was|were] shortened", changed).noting(
            "sample names",
            "{n} set[s] of samples [shares|share] a line's name but not its calls, and kept their "
            "full names. Rename the right sample of each",
            unlike,
        )
    )


def _line_names(samples: list[str], known: list[str]) -> list[str]:
    def found(names: list[str]) -> np.ndarray:
        return match_names(names, known).found

    def shortened(names: list[str], form: str) -> list[str]:
        matches = map(re.compile(form).fullmatch, names)
        return [match[1] if match else name for match, name in zip(matches, names, strict=True)]

    names = samples
    for form in (*_PLAIN_FORMS, _DOUBLED):
        if (short := shortened(names, form)) == names:
            continue
        taken = np.array(short) != np.array(names)
        if form == _DOUBLED and taken.mean() < 0.9:  # 1_1 may be the first line of family 1
            taken &= found(short)
        as_they_are = found(names)
        if as_they_are[taken].sum() <= found(short)[taken].sum():
            names = np.where(taken & ~as_they_are, short, names).tolist()
    exact = len(set(names) & set(known))
    if 2 * exact < min(len(names), len(known)):
        tries = [shortened(names, form) for form in _LIKELY_FORMS]
        best = max(tries, key=lambda short: len(set(np.array(short)[found(short)])))
        as_they_are = found(names)
        if found(best).sum() > 2 * as_they_are.sum():
            names = np.where(as_they_are, names, best).tolist()
    return names


def _conflict(dosage: np.ndarray) -> float:
    """The share of markers, among those called twice or more, at which the samples differ."""
    shared = dosage[:, np.count_nonzero(~np.isnan(dosage), axis=0) > 1]
    differ = np.fmax.reduce(shared) - np.fmin.reduce(shared) > 0.5
    return float(differ.sum() / max(len(differ), 1))
