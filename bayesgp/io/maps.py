"""Maps: where each marker is, which allele is counted, and which subgenome it belongs to."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, some
from bayesgp.io.alleles import ALLELES, LETTERS, recount
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.names import (
    CHROMOSOME_HEADERS,
    MARKER_HEADERS,
    PLAIN_HEADERS,
    POSITION_HEADERS,
    find_header,
    match_names,
)
from bayesgp.io.numbers import NUMBER, is_missing, numeric_share, to_numbers
from bayesgp.io.subgenomes import is_placed, possible_numberings, subgenomes_of, why_no_subgenomes
from bayesgp.io.tables import Source, label_of, read_table

_HEADERS = {
    "chromosome": CHROMOSOME_HEADERS,
    "position": POSITION_HEADERS,
    "subgenome": ("subgenome", "genome"),
    "counted_allele": ("countedallele", "alt", "altallele"),
    "other_allele": ("otherallele", "ref", "refallele"),
    "fixed_only": ("fixedonly",),
}
_PLINK = ["chromosome", "marker", "cm", "position", "counted_allele", "other_allele"]


def read_map(source: Source) -> pd.DataFrame:
    """A map with the columns that it has, indexed by marker; a marker may be in it twice.

    `source` is a file or a DataFrame. Without a header it is Flapjack's marker, chromosome,
    position, or PLINK's .map or .bim.
    """
    label, known = label_of(source, "map"), [h for headers in _HEADERS.values() for h in headers]
    try:
        table = read_table(source)
    except InputError:  # a chromosome's length, taken for the header, is too short for one
        if (table := _without_header(source)) is None:
            raise
    else:
        if not find_header(table, known) and (bare := _without_header(source)) is not None:
            table = bare
    header = find_header(table, (*MARKER_HEADERS, *PLAIN_HEADERS))
    names_first = not find_header(table.columns[:1], known)
    if table.empty or not find_header(table, known) or not (header or names_first):
        raise InputError(
            f"{label} is not a map: its columns are {some(table.columns)}. "
            "It needs rows under the headers marker, chromosome and position."
        )
    names = table.pop(header or table.columns[0])
    return pd.DataFrame(map_columns(table, label), table.index).set_axis(names.rename("marker"))


def _without_header(source: Source) -> pd.DataFrame | None:
    """PLINK's or Flapjack's map under the standard headers; None if it is neither."""
    if isinstance(source, pd.DataFrame):
        return None
    bare = read_table(source, header=False)
    if Path(source).suffix in (".map", ".bim") and bare.shape[1] in (4, 6):
        return bare.set_axis(_PLINK[: bare.shape[1]], axis=1)
    if bare.shape[1] != 3:
        return None
    bare = bare.set_axis(["marker", "chromosome", "position"], axis=1)
    lengths = (bare["position"] == "") & bare["marker"].isin(bare["chromosome"])
    return bare[~lengths] if numeric_share(bare["position"][~lengths][:1]) != 0 else None


def map_columns(table: pd.DataFrame, label: str, extras: bool = True) -> dict[str, object]:
    """The columns of a `table` of text under their standard names and types.

    With `extras` its other columns follow. `label` is what messages call it.
    """
    columns: dict[str, object] = {}
    rest = list(table.columns)
    for name, headers in _HEADERS.items():
        if (header := find_header(table, headers)) is None:
            continue
        rest.remove(header)
        column = table[header]
        if name == "position":
            text = column.mask(column.str.lower().isin(["un", "unk", "unknown", "unmapped"]), "")
            columns[name] = to_numbers(text, label, whole=True)
        elif name == "fixed_only":
            columns[name] = column.str.lower().isin(["true", "1", "yes"])
        elif name in ALLELES:
            column = column.mask(is_missing(column) & (column != "-"), "")
            columns[name] = column.mask(column.str.fullmatch("[acgt]+"), column.str.upper())
        else:
            columns[name] = column.mask(is_missing(column), "")
    for header in rest if extras else ():
        filled = table[header][~is_missing(table[header])]
        numeric = len(filled) and filled.str.fullmatch(NUMBER).all()
        columns[header] = to_numbers(table[header], label) if numeric else table[header]
    return columns


def apply_map(genotypes: Genotypes, table: pd.DataFrame) -> Genotypes:
    """The `genotypes` with what the map `table` says of their markers, which overrides the file."""
    if table.index.has_duplicates:
        genotypes, table = _settle_repeats(genotypes, table)
    markers = genotypes.markers.copy()
    matches = match_names(markers.index, table.index)
    if not matches.found.any():
        raise InputError(
            f"No marker is in both the map ({some(table.index, 3)}) and the genotypes "
            f"({some(markers.index, 3)}). Give the map that goes with these genotypes."
        )
    stated = table.reset_index(drop=True).reindex(matches.index).set_axis(markers.index)
    for name, column in stated.items():
        if pd.api.types.is_string_dtype(column):
            stated[name] = column = column.fillna("")
        if name == "coding":
            column = column.mask(column == LETTERS, "")
        if name == "fixed_only":
            markers[name] |= column.eq(True)
        elif name not in markers:
            markers[name] = column
        elif name not in ALLELES:
            markers[name] = markers[name].mask(column.notna() & (column != ""), column)
    lost = ~matches.found & (markers["chromosome"] == "") & ~markers["fixed_only"]
    notes = (*genotypes.notes, *matches.notes("markers"))
    genotypes = replace(genotypes, markers=markers, notes=notes)
    genotypes = genotypes.noting(
        "map", "{n} marker[s] [is|are] not in the map", markers.index[lost].tolist()
    )
    if not set(ALLELES).isdisjoint(stated):
        want = stated.reindex(columns=ALLELES, fill_value="")
        genotypes, clash = recount(genotypes, want)
        message = "{n} marker[s] [has|have] other alleles than the map states; their own were kept"
        genotypes = genotypes.noting("map", message, markers.index[clash])
    return genotypes


def _settle_repeats(genotypes: Genotypes, table: pd.DataFrame) -> tuple[Genotypes, pd.DataFrame]:
    """A marker that a map lists twice keeps its first place, unless the chromosomes differ."""
    table = table[table.index.isin(genotypes.markers.index) | ~table.index.duplicated()]
    if "chromosome" in table:
        placed = pd.Series(is_placed(table["chromosome"]), table.index)
        table = table[(placed | ~placed.groupby(level=0).transform("any")).to_numpy()]
    differ = table.groupby(level=0, sort=False).nunique() > 1
    table = table[~table.index.duplicated()].copy()
    for name in table.columns.intersection(["chromosome", "subgenome", *ALLELES]):
        table.loc[differ[name], name] = ""
        message = f"The map gives {{n}} marker[s] more than one {name}, and none was kept"
        genotypes = genotypes.noting("map", message, differ.index[differ[name]])
    if "position" in table:
        message = "The map gives {n} marker[s] more than one position; the first was kept"
        genotypes = genotypes.noting("map", message, differ.index[differ["position"]])
    return genotypes, table


def in_base_pairs(positions: np.ndarray) -> bool:
    """Whether positions are base pairs: whole numbers, and too large for centimorgans."""
    known = positions[~np.isnan(positions)]
    return bool(known.size and known.max() > 500 and (known == np.rint(known)).all())


def assign_subgenomes(genotypes: Genotypes, numbering: str | None) -> Genotypes:
    """The `genotypes` with each marker's `subgenome`, from the chromosomes' names unless given.

    `numbering`, one of `NUMBERINGS`, says how chromosomes that are bare numbers run.
    """
    markers = genotypes.markers
    if (markers["subgenome"] != "").any():
        return genotypes
    names = markers["chromosome"].unique().tolist()
    found = dict.fromkeys(names, "") | subgenomes_of(names, numbering)
    markers = markers.assign(subgenome=markers["chromosome"].map(found).astype("str"))
    genotypes = replace(genotypes, markers=markers)
    if not any(found.values()) and len(names) > 12 and possible_numberings(names):
        return genotypes.noting(
            "subgenomes", f"No subgenomes were read. {why_no_subgenomes(markers)}"
        )
    return genotypes
