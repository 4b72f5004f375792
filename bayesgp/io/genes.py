"""Major genes: KASP sheets and typed calls such as Rht-D1b, as markers that stay out of kernels."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, some
from bayesgp.io.alleles import ALLELES, Pair, split_call
from bayesgp.io.genotypes import Genotypes, line_index, marker_table, stack_markers
from bayesgp.io.names import LINE_HEADERS, PLAIN_HEADERS, find_header, fold, match_names
from bayesgp.io.repeats import merge_repeats
from bayesgp.io.tables import Source, label_of, read_table
from bayesgp.io.vocabulary import NO_CALL
from bayesgp.io.wide_rows import DESCRIPTIVE

ABSENT = "absent"
_ABSENT = {"no", "**", "absent", "negative", "neg", "wt", "wild", "wildtype", "wild type", "none"}
_YES = {"y", "yes", "+", "+/+", "present", "positive", "pos", "true"}
_NO = {"n", "-", "-/-", "false"}
_BOTH = {"h", "het", "hetero", "heterozygous", "+/-", "-/+", "y/n", "n/y"}
_HET = re.compile(r"(?i)(.*?)[ _-]*\(?(?<![a-z])het(?:erozygous)?\)?")
_UNSURE = re.compile(r"(?i)\?|or[ _]het|het[ _]or|[ _]or[ _].*het")
_ASSAY = re.compile(r"(?i)[ACGTBXY][:/|]?[ACGTBXY]|[ACGTBXYH]")
_MOST_CLASSES = 12


def read_genes(source: Source, known: pd.DataFrame | None = None) -> Genotypes:
    """The dosages in `source`, a table with a row per line and a column per gene or assay.

    A gene with two alleles is one marker, named as its column. One with more gives a marker
    "gene=allele" for each allele but the baseline. `known`, a fit's markers, fixes those choices.
    """
    label, table = label_of(source, "table of genes"), read_table(source)
    header = find_header(table, (*LINE_HEADERS[:-1], *PLAIN_HEADERS)) or table.columns[0]
    known = known if known is not None and "gene" in known else marker_table([], gene="")
    table = table[table[header] != ""]
    lines, rows, columns, unused, unclear = table.pop(header), [], [], [], []
    for heading, column in table.items():
        gene = re.sub(r" \(\d+\)$", "", heading)
        earlier = known[known["gene"] == gene]
        fitted = {*earlier["counted_allele"], *earlier["other_allele"]}
        column = _spell_out_presence(column, fitted)
        words = [w for w in column.unique() if w.lower() in _ABSENT or w.lower() not in NO_CALL]
        numeric = all(re.fullmatch(r"[\d.]+", word) for word in words)
        if (
            fold(gene) in DESCRIPTIVE
            or not 0 < len(words) <= _MOST_CLASSES
            or (numeric and not set(words) <= {"0", "1", "2"})
        ):
            unused.append(heading)
        elif numeric:
            fitted_coding = earlier["coding"].iloc[0] if len(earlier) else "0/1"
            coding = "0/1/2" if "2" in words else fitted_coding
            scale = 2 if coding == "0/1" else 1
            rows.append((gene, "", "", coding, gene))
            columns.append(column.map({word: scale * int(word) for word in words}))
        else:
            calls = _calls(words, fitted)
            targets, baseline = _targets(gene, calls, earlier)
            alleles = {*targets.values(), baseline}
            calls = _settle(calls, alleles, baseline)
            odd = column.isin(set(words) - calls.keys())
            unclear += (lines[odd] + f" at {gene}: " + column[odd]).tolist()
            for name, allele in targets.items():
                rows.append((name, allele, baseline, "0/1/2", gene))
                columns.append(
                    column.map({word: pair.count(allele) for word, pair in calls.items()})
                )
    if not rows:
        raise InputError(
            f"{label} has no column of gene calls among {some(table.columns)}. Give a row per "
            "line, and calls such as X:Y, A:G, 0/1/2 or Rht-D1b."
        )
    described = pd.DataFrame(rows, columns=["marker", *ALLELES, "coding", "gene"])
    markers = marker_table(described.pop("marker"), fixed_only=True, **described)
    dosage = np.column_stack(columns).astype(np.float32)
    doubled = markers.index[markers["coding"] == "0/1"]
    return merge_repeats(
        Genotypes(line_index(lines), markers, dosage)
        .noting(
            "genes",
            "{n} column[s] of the gene sheet [holds|hold] no calls that can be counted",
            unused,
        )
        .noting(
            "genes", "{n} gene call[s] [is|are] uncertain or unknown, and became missing", unclear
        )
        .noting("coding", "Gene calls of 0/1 were doubled, as for inbred lines", doubled)
    )


def add_genes(genotypes: Genotypes, genes: Genotypes) -> Genotypes:
    """Genotypes with the genes as further markers; a line that the sheet lacks has no calls."""
    if len(both := genes.markers.index.intersection(genotypes.markers.index)):
        raise InputError(f"{some(both)} is in both the genotypes and the genes. Rename one.")
    matches = match_names(genes.lines, genotypes.lines)
    if not matches.found.any():
        raise InputError(
            f"No line is in both the genes ({some(genes.lines, 3)}) and the genotypes "
            f"({some(genotypes.lines, 3)}). Use the same names in both."
        )
    genes = genes.take(lines=matches.found)
    genes = merge_repeats(replace(genes, lines=genotypes.lines[matches.index[matches.found]]))
    calls = pd.DataFrame(genes.dosage, genes.lines).reindex(genotypes.lines).to_numpy(np.float32)
    markers = stack_markers(genotypes.markers, genes.markers)
    notes = (
        *genotypes.notes,
        *genes.notes,
        *matches.notes("lines of the gene sheet", "are not genotyped"),
    )
    joined = Genotypes(genotypes.lines, markers, np.hstack([genotypes.dosage, calls]), notes)
    lacking = genotypes.lines.difference(genes.lines, sort=False)
    return joined.noting("genes", "{n} genotyped line[s] [is|are] not in the gene sheet", lacking)


def _spell_out_presence(column: pd.Series, fitted: set[str]) -> pd.Series:
    """In a column of Y/N or +/-, one word for carriers and one for the rest.

    Elsewhere N and - are missing calls. `fitted` are the alleles that a fit knows for the gene.
    """
    lower = column.str.lower()
    words = {*lower.unique(), *map(str.lower, fitted)}
    others = words - NO_CALL - _YES - _NO - _ABSENT - _BOTH
    stray = lower.isin(others) & ~lower.str.contains(_UNSURE)
    lone_y = words & (_YES | _NO | _ABSENT) == {"y"}  # KASP's second allele
    if lone_y or not words & _YES or stray.mean() > 0.1 or any(map(_ASSAY.fullmatch, others)):
        return column
    column = column.mask(stray, column + "?")
    signs = bool(words & {"+", "+/+"})
    absent = _NO if signs else _NO - {"-", "-/-"}
    present = next((a for a in fitted if a.lower() in _YES), "+" if signs else "present")
    column = column.mask(lower.isin(_YES), present).mask(lower.isin(absent), ABSENT)
    return column.mask(lower.isin(_BOTH), "het")


def _assay_calls(words: list[str], fitted: set[str]) -> dict[str, Pair] | None:
    """The alleles of calls in letters, such as A:G, R or X:Y; None if most words are no such."""
    letters = set("".join(w.upper() for w in [*words, *fitted] if _ASSAY.fullmatch(w)))
    bases = bool(letters & set("ACGT"))
    typed = [word for word in words if word.lower() not in _BOTH - {"h"}]
    coded = [w for w in typed if _ASSAY.fullmatch(w) or (bases and w.upper() in set("RSWKM"))]
    if 2 * len(coded) <= len(typed):
        return None
    pairs = {word: split_call(word, kasp=not bases) for word in coded}
    unnamed = _BOTH - {"h"} if letters <= set("ABH") else _BOTH
    pairs |= {word: ("", "") for word in words if word.lower() in unnamed}
    return {word: pair for word, pair in pairs.items() if pair}


def _calls(words: list[str], fitted: set[str]) -> dict[str, Pair]:
    """The alleles of each word that is certain; "" is an allele that the word does not name."""
    if (assayed := _assay_calls(words, fitted)) is not None:
        return assayed
    split = [re.split("[:/|]", word) for word in words]
    doubled = {halves[0] for halves in split if halves == halves[:1] * 2}
    whole = {*words, *fitted, *doubled}
    calls: dict[str, Pair] = {}
    for word in words:
        either = re.split("[ _]or[ _]", word)
        if _UNSURE.search(word) or (len(either) > 1 and set(either) <= set(words)):
            continue
        if word == "**" and "no" in words:  # beside a plain "no" it can only mean not scored
            continue
        if word.lower() in _ABSENT:
            calls[word] = (ABSENT, ABSENT)
        elif word.lower() in _BOTH:
            calls[word] = ("", "")
        elif het := _HET.fullmatch(word):
            calls[word] = (het[1], "")
        else:
            halves = re.split("[:/|]", word)  # Rht-D1a/Rht-D1b or INS:DEL, but not Sr24/Lr24
            named = len(halves) == 2 and (
                set(halves) <= whole or set(halves) & doubled or halves[0][:-1] == halves[1][:-1]
            )
            calls[word] = tuple(halves) if named else (word, word)
    return calls


def _targets(
    gene: str, calls: dict[str, Pair], earlier: pd.DataFrame
) -> tuple[dict[str, str], str]:
    """Marker → its counted allele, and the baseline: the allele that no marker counts."""
    if len(earlier):
        return earlier["counted_allele"].to_dict(), earlier["other_allele"].iloc[0]
    alleles = sorted({allele for pair in calls.values() for allele in pair} - {""})
    carried = {pair[0] for pair in calls.values() if not pair[1]}  # the X of X_het
    if alleles in (["Y"], ["B"]):
        alleles.insert(0, "X" if alleles == ["Y"] else "A")
    plain = [allele for allele in alleles if allele not in carried]
    baseline = (
        ABSENT if ABSENT in alleles or (len(alleles) < 2 and not plain) else (plain or alleles)[0]
    )
    counted = [allele for allele in alleles if allele != baseline]
    if len(counted) < 2:
        return {gene: "".join(counted)}, baseline
    return {f"{gene}={allele}": allele for allele in counted}, baseline


def _settle(calls: dict[str, Pair], alleles: set[str], baseline: str) -> dict[str, Pair]:
    """Name the unnamed allele of each heterozygote, and leave out calls that stay unclear."""
    settled: dict[str, Pair] = {}
    for word, (first, second) in calls.items():
        if not second and len(alleles - {""}) == 2 and first in alleles | {""}:
            first, second = alleles
        elif not second and first != baseline:
            second = baseline
        if first and second and {first, second} <= alleles:
            settled[word] = (first, second)
    return settled
