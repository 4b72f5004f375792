"""The phenotypes' side of quality control."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesgp.data.dataset import Dataset
from bayesgp.data.filters import Thresholds, filter_plots, removals
from bayesgp.data.screen import RULES, find_faults, heavy_losses
from bayesgp.errors import InputError, Note
from bayesgp.io.names import match_names, split_names, tally
from bayesgp.io.reading import NUMBERS
from bayesgp.io.records import CELL, FILE, FILE_ROW, RENAMED
from bayesgp.io.typed import Verbatim, family_of_cells, look_like_records


def clean_plots(
    data: Dataset,
    lines: pd.Index,
    traits: str | Sequence[str] | None,
    limits: Thresholds,
    keep: dict[str, bool],
) -> tuple[pd.DataFrame, list[pd.DataFrame], list[Note]]:
    """The phenotypes of `data` that pass, the `removals` of those that do not, and notes.

    Each of the `traits` is filtered alone, among the kept `lines`, by the screen and then the
    `limits`. `keep` turns the screen's rules off. Labels, fractions and cells beyond a limit stay
    as they were typed, and no rule judges their size.
    """
    kept, removed, notes = {}, [], list[Note]()
    known = list(dict.fromkeys([*data.traits, *_typed_traits(data)]))
    names = [str(traits)] if traits in known else split_names(traits) or known
    if not names:
        raise InputError(f"{data.phenotypes.label} has no column of numbers. Add a trait's values.")
    for trait in names:
        family = family_of_cells(data.phenotypes.cells(trait))
        records = data.phenotypes.records(trait, reading=Verbatim(family) if family else NUMBERS)
        if family:
            message = f"The cells of {records.trait} were kept as typed, for --family {family}"
            notes.append(Note("typed cells", message))
        table, reasons = records.table, np.full(len(records), "", object)
        matches = match_names(table["line"], data.genotypes.lines)
        table["line"] = table["line"].mask(matches.found, data.genotypes.lines[matches.index].array)
        reasons[~table["line"].isin(lines)] = "line removed"
        reasons[~matches.found] = "line not genotyped"
        notes += (*records.notes, *matches.notes("phenotyped lines", "have no genotypes"))
        if len(left := np.flatnonzero((reasons == "") & table["value"].notna())):
            rules = keep | {"keep_constant": True} if family else keep
            faults, found = find_faults(
                records.take(left), data.genotypes, keep_scores=True, **rules
            )
            notes += found
            for rule, places in faults.items():
                reasons[left[places]] = RULES[rule][0]
        if len(left := np.flatnonzero(reasons == "")):
            reasons[left] = filter_plots(records.take(left), limits)
            if len(filtered := left[reasons[left] != ""]):
                message = tally("The plot filters removed {n} record[s]", len(filtered))
                notes.append(Note("plots", f"{message} of {trait}{records.by_trial(filtered)}"))
            if table["environment"].iloc[left].nunique() < limits.min_trials:
                notes.append(
                    Note("plots", "Too few trials to apply --min-trials", (records.trait,))
                )
        screened = table["line"].isin(lines).to_numpy()
        notes += heavy_losses(records.take(screened), reasons[screened] != "")
        gone = table[reasons != ""]
        where = {name: gone[name].array for name in ("environment", "row")}
        if FILE in gone:
            where |= {"row": gone[FILE_ROW].array, "file": gone[FILE].array}
        why = reasons[reasons != ""]
        removed.append(
            removals("plot", gone["line"], why, gone["value"].array, trait=records.trait, **where)
        )
        kept[records.trait] = table.assign(value=table[CELL if family else "value"])[reasons == ""]
    return _side_by_side(kept), removed, notes


def _typed_traits(data: Dataset) -> list[str]:
    return [
        name
        for file in data.phenotypes.files
        for name in file.table.columns.difference([*file.design, *file.traits], sort=False)
        if not (file.long or file.wide) and look_like_records(file.table[name])
    ]


def _side_by_side(kept: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One table with a column per trait, and a row for each of the file's that has a value left."""
    tables = {t: table.set_index(["row", "environment"], drop=False) for t, table in kept.items()}
    values = pd.concat({trait: table["value"] for trait, table in tables.items()}, axis=1)
    rest = pd.concat(tables.values()).drop(columns=["row", "value", *kept], errors="ignore")
    rest = rest.drop(columns=[name for name in rest if name.startswith("_") or name == FILE_ROW])
    rest = rest[~rest.index.duplicated()].rename(columns={new: own for own, new in RENAMED.items()})
    if (rest["environment"] == "").all():
        rest = rest.drop(columns="environment")
    return pd.concat([rest, values], axis=1).sort_index().reset_index(drop=True)
