"""Genetic distances from a map, in whatever unit its positions are."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note, unknown
from bayesgp.io.maps import in_base_pairs
from bayesgp.io.names import find_header
from bayesgp.io.subgenomes import is_placed, whole_chromosomes

UNITS = ("cM", "M", "bp", "Mb")
CHROMOSOME_CM = 150.0  # near the average in wheat, canola, cotton and oat, whatever their size
_PIECE = re.compile(r"(?i)(?:part\d|[1-7][A-Z][SL])$")


@dataclass(frozen=True, eq=False)
class Linkage:
    """Each marker's chromosome as a number (-1 if it has no place), and its position in Morgans."""

    chromosome: np.ndarray
    morgans: np.ndarray
    map_unit: str | None
    cm_per_mb: float | None
    notes: tuple[Note, ...]


def read_linkage(
    markers: pd.DataFrame, in_use: np.ndarray, map_unit: str | None, cm_per_mb: float | None
) -> Linkage:
    """The linkage of the markers `in_use`. All of the map goes to judge its unit and length."""
    if map_unit is not None:
        if (found := find_header(UNITS, [map_unit.casefold()])) is None:
            raise unknown("map unit", map_unit, UNITS)
        map_unit = found
    if cm_per_mb is not None and not 0 < cm_per_mb < np.inf:
        raise InputError(f"cm_per_mb must be a positive rate, not {cm_per_mb:g}.")
    chromosomes, positions = _join_parts(markers, markers["position"].to_numpy(float))
    genetic = _centimorgans(markers)
    if genetic is not None and map_unit in (None, "cM") and cm_per_mb is None:
        genetic = _join_parts(markers, genetic)[1]
        positions, map_unit = _fill_in(genetic, positions, chromosomes), "cM"
    placed = is_placed(markers["chromosome"]) & ~np.isnan(positions)
    ends = pd.Series(positions[placed]).groupby(chromosomes[placed])
    spans = (ends.max() - ends.min()).to_numpy()
    if not spans.any():
        message = "The fit has no map positions, so every marker was taken as unlinked"
        note = Note("map", f"{message}; fit with --markers for the spread that linkage gives")
        return Linkage(np.full(in_use.sum(), -1), np.zeros(in_use.sum()), None, None, (note,))
    map_unit = map_unit or _guess_unit(positions[placed], physical=cm_per_mb is not None)
    # Weighting by length keeps a heap of short scaffolds from counting as chromosomes.
    typical, how = spans @ spans / spans.sum(), ""
    if map_unit in ("bp", "Mb"):
        megabases = 1e-6 if map_unit == "bp" else 1.0
        cm_per_mb = cm_per_mb or float(f"{CHROMOSOME_CM / (typical * megabases):.3g}")
        scale, how = cm_per_mb * megabases, f" at {cm_per_mb:g} cM/Mb (--cm-per-mb)"
    elif cm_per_mb is not None:
        raise InputError(
            f"cm_per_mb is for a map in bp or Mb, not one in {map_unit}. Leave it out."
        )
    else:
        scale = 100.0 if map_unit == "M" else 1.0
    message = (
        f"Map positions were taken as {map_unit} (--map-unit){how}: {len(spans):,} chromosomes, "
        f"typically {typical * scale:,.0f} cM long"
    )
    notes = [Note("map", message)]
    if loose := tuple(markers.index[in_use & ~placed]):
        message = f"{len(loose):,} markers have no place on the map and were taken as unlinked"
        notes.append(Note("unplaced markers", message, loose))
    chromosome = np.where(placed, pd.factorize(chromosomes)[0], -1)
    morgans = np.where(placed, positions * scale / 100, 0)
    return Linkage(chromosome[in_use], morgans[in_use], map_unit, cm_per_mb, tuple(notes))


def _join_parts(markers: pd.DataFrame, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each marker's whole chromosome, and its position once parts or arms lie end to end."""
    codes, names = pd.factorize(markers["chromosome"].to_numpy(object))
    whole = whole_chromosomes(pd.DataFrame({"chromosome": names})).to_numpy(object)
    whole = np.where((whole == "") | [name.endswith("_random") for name in names], names, whole)
    positions = positions.copy()
    overlap = 1.0 if in_base_pairs(positions) else 0.5  # arms' genetic places may interleave
    pieces = [k for k, name in enumerate(names) if _PIECE.search(name)]
    ends: dict[str, float] = {}
    for k in sorted(pieces, key=lambda k: (names[k][-1] in "Ll", names[k])):
        if (rows := (codes == k) & ~np.isnan(positions)).any():
            end = ends.get(whole[k], 0)
            if positions[rows].min() < overlap * end:  # it starts afresh
                positions[rows] += end
            ends[whole[k]] = positions[rows].max()
    return whole[codes], positions


def _centimorgans(markers: pd.DataFrame) -> np.ndarray | None:
    """The map's column of cM, unless it holds a placeholder or a copy of the base pairs."""
    header = find_header(markers.select_dtypes("number"), ("cm", "positioncm", "poscm"))
    if header is None or markers[header].nunique() < 2 or markers[header].max() > 5000:
        return None
    return markers[header].where(markers[header] >= 0).to_numpy(float)


def _fill_in(genetic: np.ndarray, physical: np.ndarray, chromosomes: np.ndarray) -> np.ndarray:
    """cM for the markers that lack them, from their physical places. PLINK writes 0 for those."""
    genetic = genetic.copy()
    lengths = pd.DataFrame({"cm": genetic, "bp": physical}).groupby(chromosomes).max()
    mapped = lengths[(lengths > 0).all(axis=1)]
    if mapped.empty or (physical == genetic).all():
        return genetic
    for rows in pd.Series(chromosomes).groupby(chromosomes).indices.values():
        rows = rows[physical[rows] > 0]
        rows = rows[np.argsort(physical[rows])]
        known = genetic[rows] > 0
        if not known.any():
            genetic[rows] = physical[rows] * mapped["cm"].sum() / mapped["bp"].sum()
            continue
        known[: known.argmax()] = genetic[rows[: known.argmax()]] == 0  # the true start
        genetic[rows[~known]] = np.interp(
            physical[rows[~known]], physical[rows[known]], genetic[rows[known]]
        )
    return genetic


def _guess_unit(positions: np.ndarray, physical: bool) -> str:
    longest = positions.max()
    if longest > 20_000 or (longest > 5000 and in_base_pairs(positions)):
        return "bp"
    if physical or longest > 500:
        return "Mb"
    return "cM" if longest > 5 else "M"
