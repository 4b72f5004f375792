"""Genotypes in tables: either way round, and the layouts of HapMap, Axiom and PLINK raw."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, unknown
from bayesgp.io.alleles import ALLELES, recount
from bayesgp.io.cells import Cells
from bayesgp.io.dart import read_dart
from bayesgp.io.dosages import decode
from bayesgp.io.genotypes import Genotypes, marker_table
from bayesgp.io.maps import map_columns
from bayesgp.io.names import CHROMOSOME_HEADERS, LINE_HEADERS, MARKER_HEADERS, find_header, fold
from bayesgp.io.variant_files import plink_lines
from bayesgp.io.vocabulary import WORD
from bayesgp.io.wide_rows import REMARKS, is_dart

ORIENTATIONS = ("lines-in-rows", "markers-in-rows")
_MARKER_NAME = re.compile(
    r"(?i)(s|chr)?(\d\d?[a-z]?|un)[_:]\d{5,}$|(ax|wpt|rs|snp|iwb|iwa|bs|kasp|marker|m)[\W_]?\d"
    r"|(wsnp|kasp)_|.*_(rep_)?c(ontig)?\d+_\d+$"
)


@dataclass(frozen=True)
class Hints:
    """What the user stated about a table, and what other files tell of it."""

    orientation: str | None = None
    coding: str | None = None
    usual_coding: str | None = None
    lines: Collection[str] = ()
    markers: Collection[str] = ()
    frame: bool = False  # a DataFrame has a row per line unless something says otherwise


def from_cells(cells: Cells, hints: Hints) -> Genotypes:
    """The genotypes in `cells`, read as the `hints` say, before repeated names are merged."""
    rows, columns = _margins(cells.names.tolist()), _margins(cells.columns)
    if not (rows.any() or columns.any()) or rows.all() or columns.all():
        return _by_layout(cells, hints)
    margins = [*cells.names[rows], *compress(cells.columns, columns)]
    genotypes = _by_layout(_keep(cells, ~rows, ~columns), hints)
    return genotypes.noting("columns", "Totals and remarks in the genotypes were not used", margins)


def _by_layout(cells: Cells, hints: Hints) -> Genotypes:
    if cells.columns[-1].lower() in ("line", "marker", "markername", "rs#"):
        raise InputError(f"{cells.label} has {cells.columns[-1]!r} last. Make it the first column.")
    cells = _drop_unnamed(cells)
    headers = [fold(header) for header in cells.lead]
    both = find_header(headers, LINE_HEADERS) and find_header(headers, MARKER_HEADERS)
    if both and cells.names.duplicated().any():
        raise InputError(
            f"{cells.label} has a row for each call. Export it as a grid, with lines down one side "
            "and markers along the other."
        )
    if headers[:2] == ["fid", "iid"]:
        return _plink_raw(cells)
    if is_dart(headers) or (headers[0] == "cloneid" and len(headers) > 2):
        return read_dart(cells, hints.coding)
    if headers[0] == "probesetid" and hints.coding != "-1/0/1":  # Axiom's failures are negative
        cells.values[(cells.values < 0) & (cells.values > WORD)] = np.nan
        return _marker_rows(cells, hints.coding or "0/1/2", None)
    by_marker, sure = markers_in_rows(cells, hints)
    names, coding = cells.names.tolist(), (hints.coding, hints.usual_coding)
    if by_marker:
        return _marker_rows(cells, *coding)
    genotypes = decode(cells, names, marker_table(cells.columns), False, *coding)
    unused = [header for header in cells.lead if header and header != cells.name_header]
    genotypes = genotypes.noting("columns", "Columns of the genotypes were not used", unused)
    if not sure:
        message = f"Rows such as {names[0]!r} were taken as lines (--orientation changes that)"
        genotypes = genotypes.noting("layout", message)
    return genotypes


def markers_in_rows(cells: Cells, hints: Hints) -> tuple[bool, bool]:
    """Whether a row of `cells` is a marker, and whether more than the table's shape says so.

    The `hints` may state it, or give names that tell.
    """
    if hints.orientation is not None:
        if hints.orientation not in ORIENTATIONS:
            raise unknown("orientation", hints.orientation, ORIENTATIONS)
        return hints.orientation == "markers-in-rows", True
    of_markers = (*CHROMOSOME_HEADERS, "alleles", "cloneid", "probesetid")
    if find_header(cells.lead, of_markers) or is_dart(list(cells.lead)):
        return True, True
    rows, columns = cells.names.tolist(), cells.columns
    lines, markers = set(hints.lines), set(hints.markers)
    down = _overlap(rows, lines) + _overlap(columns, markers)
    across = _overlap(columns, lines) + _overlap(rows, markers)
    if max(down, across) > max(2 * min(down, across), 0.05):
        return across > down, True
    if fold(cells.name_header) in LINE_HEADERS:
        return False, True
    down, across = (
        np.mean([bool(_MARKER_NAME.match(name)) for name in names[:200]])
        for names in (columns, rows)
    )
    if abs(down - across) > 0.5:
        return bool(across > down), True
    if fold(cells.name_header) in MARKER_HEADERS:
        return True, True
    if len(rows) > len(columns) and not hints.frame:
        raise InputError(
            f"{cells.label} does not say whether its {len(rows):,} rows, such as {rows[0]!r}, are "
            "lines or markers. Call the first column 'line' or 'marker', or give --orientation "
            f"{' or '.join(ORIENTATIONS)}."
        )
    return False, False


def _overlap(names: Iterable[str], known: set[str]) -> float:
    return len(known.intersection(names)) / len(known) if known else 0.0


def _drop_unnamed(cells: Cells) -> Cells:
    """Rows and columns without a name may be there only if they are empty."""
    rows = (cells.names != "").to_numpy()
    if find_header(cells.lead, ["format"]) or (rows.all() and all(cells.columns)):
        return cells
    columns = np.array(cells.columns) != ""
    if (called := ~np.isnan(cells.values) & ~np.outer(rows, columns)).any():
        raise InputError(f"{cells.locate(called)} has no line name or no marker name. Add it.")
    return _keep(cells, rows, columns)


def _margins(names: list[str]) -> np.ndarray:
    """Which of the last few rows or columns are totals or remarks."""
    margins = np.zeros(len(names), bool)
    margins[-3:] = [
        fold(name) in (*REMARKS, "total", "sum", "mean", "average") for name in names[-3:]
    ]
    return margins


def _keep(cells: Cells, rows: np.ndarray, columns: np.ndarray) -> Cells:
    names, values = list(compress(cells.columns, columns)), cells.values[np.ix_(rows, columns)]
    return replace(cells, lead=cells.lead[rows], columns=names, values=values)


def _marker_rows(cells: Cells, coding: str | None, usual: str | None) -> Genotypes:
    stated = marker_table(cells.names, **map_columns(cells.lead, cells.label, extras=False))
    if (header := find_header(cells.lead, ["alleles"])) and cells.words:
        pairs = cells.lead[header].str.upper().str.extract(r"^([^/|])[/|]?([^/|])?$").fillna("")
        stated[ALLELES] = pairs[[1, 0]].replace("N", "").to_numpy()
        _settle_dashes(cells, cells.lead[header].str.upper())
    elif {"-", "--"} & set(cells.words):
        _settle_dashes(cells, pd.Series([""] * len(stated)))
    blank = stated.assign(counted_allele="", other_allele="", place=np.arange(len(stated)))
    genotypes = decode(cells, cells.columns, blank, True, coding, usual)
    return recount(genotypes, stated.iloc[genotypes.markers.pop("place")])[0]


def _settle_dashes(cells: Cells, alleles: pd.Series) -> None:
    """In HapMap, "-" is an allele only where the marker lists it; 0 is then the heterozygote."""
    deletion = alleles.str.contains("-", regex=False).to_numpy()
    for word in {"-", "--"} & set(cells.words):
        dashes = cells.values == (cells.words.index(word) + 1) * WORD
        cells.values[dashes & ~deletion[:, None]] = np.nan
    lettered = deletion & (np.fmin.reduce(cells.values, axis=1) <= WORD)
    inserted = alleles.str.replace(r"[-/|]", "", regex=True).str[:1].replace("", "+").to_numpy()
    for allele in np.unique(inserted[lettered]):
        cells.words.append(f"{allele}/-")
        rows = lettered & (inserted == allele)
        cells.values[(cells.values == 0) & rows[:, None]] = len(cells.words) * WORD


def _plink_raw(cells: Cells) -> Genotypes:
    """Each header is the marker, "_" and the counted allele, with "(/G)" if the other is given."""
    parts = pd.Series(cells.columns).str.extract(r"^(.+)_([^_(]+)(?:\(/(.+)\))?$")
    alleles = parts[[1, 2]].fillna("").replace(["0", "."], "")
    names = parts[0].fillna(pd.Series(cells.columns))
    markers = marker_table(names, counted_allele=alleles[1], other_allele=alleles[2])
    lines = plink_lines(cells.lead.iloc[:, 0], cells.lead.iloc[:, 1])
    genotypes = decode(cells, lines, markers, False, "0/1/2")
    dominance = (genotypes.markers["counted_allele"] == "HET").to_numpy()
    return genotypes.set_aside(dominance, "columns", "{n} dominance column[s] [was|were] not used")
