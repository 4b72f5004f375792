"""DArT's reports: DArTseq and DArTag SNPs in one row or two, and SilicoDArT."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgp.errors import InputError
from bayesgp.io.cells import Cells
from bayesgp.io.dosages import decode
from bayesgp.io.genotypes import Genotypes, marker_table
from bayesgp.io.maps import map_columns
from bayesgp.io.names import find_header
from bayesgp.io.numbers import to_numbers
from bayesgp.io.vocabulary import WORD


def read_dart(cells: Cells, coding: str | None) -> Genotypes:
    """The count of the SNP allele in a report's `cells`.

    SilicoDArT is 0/1. A SNP takes two rows, the presence of each allele, or one row in which 1 is
    the alternative homozygote and 2 the heterozygote. A stated `coding` overrides the last.
    """
    if cells.words and (cells.values <= WORD).any():
        raise InputError(f"{cells.locate(cells.values <= WORD)} is not a DArT call. Correct it.")
    header = find_header(cells.lead, ["snp", "variant"])
    changes = cells.lead[header] if header else cells.names
    reordered = False
    if _has_two_rows(cells, changes):
        first, second = cells.values[::2], cells.values[1::2]
        values = np.where(first + second > 0, 1 + second - first, np.float32(np.nan))
        cells, changes = replace(cells, lead=cells.lead.iloc[1::2], values=values), changes[1::2]
        coding = "2/1/0" if coding == "2/1/0" else "0/1/2"
    elif coding is None and (header or (cells.values == 2).any()):
        swap = (cells.values == 1) | (cells.values == 2)
        cells.values[swap] = 3 - cells.values[swap]
        coding, reordered = "0/1/2", True
    alleles = changes.str.extract(r"(\w)>(\w)$").fillna("")
    columns: dict[str, object] = {"other_allele": alleles[0], "counted_allele": alleles[1]}
    lead, names = cells.lead, cells.names
    if header:  # a clone may have several SNPs
        several = changes.groupby(names).transform("nunique") > 1
        names = names.mask(several, names + "|" + changes)
    if header := next((name for name in lead if name.startswith("Chrom_")), None):
        columns["chromosome"] = lead[header]
    if header := next((name for name in lead if name.startswith("ChromPos")), None):
        columns["position"] = to_numbers(lead[header], cells.label, whole=True)
    markers = marker_table(names, **map_columns(lead, cells.label, extras=False) | columns)
    genotypes = decode(cells, cells.columns, markers, True, coding or "0/1")
    if reordered:
        message = "As in DArT's one-row reports, 2 was read as the heterozygote"
        return genotypes.noting("coding", f"{message} (--coding 0/1/2 reads dosages)")
    return genotypes


def _has_two_rows(cells: Cells, changes: pd.Series) -> bool:
    """Whether rows come in pairs, the reference allele's and then the SNP's."""
    clones = cells.names.str.split("|").str[0].to_numpy()
    stated = changes.str.contains(">").to_numpy()
    paired = len(clones) % 2 == 0 and (clones[::2] == clones[1::2]).all()
    if paired and not (cells.values > 1).any() and not (stated[::2] & ~stated[1::2]).any():
        return True
    if pd.Index(clones[~stated]).isin(clones[stated]).any():
        raise InputError(
            f"{cells.label} is a two-row DArT report, but its rows are not pairs of 0/1 calls, "
            "reference first. Give the report in the order that it came in."
        )
    return False
