"""The phenotypes' side of quality control."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesgp.data.dataset import Dataset
from bayesgp.data.filters import Thresholds, filter_plots, removals
from bayesgp.data.screen import RULES, fault_note, find_faults
from bayesgp.errors import InputError, Note
from bayesgp.io.names import match_names, split_names
from bayesgp.io.records import RENAMED


def clean_plots(
    data: Dataset,
    lines: pd.Index,
    traits: str | Sequence[str] | None,
    limits: Thresholds,
    keep: dict[str, bool],
) -> tuple[pd.DataFrame, list[pd.DataFrame], list[Note]]:
    """The phenotypes that pass, those that do not, and notes. Each trait is filtered alone."""
    kept, removed, notes = {}, [], list[Note]()
    names = [str(traits)] if traits in data.traits else split_names(traits) or data.traits
    if not names:
        raise InputError(f"{data.phenotypes.label} has no column of numbers. Add a trait's values.")
    for trait in names:
        records = data.phenotypes.records(trait)
        table, reasons = records.table, np.full(len(records), "", object)
        matches = match_names(table["line"], data.genotypes.lines)
        table["line"] = table["line"].mask(matches.found, data.genotypes.lines[matches.index].array)
        reasons[~table["line"].isin(lines)] = "line removed"
        reasons[~matches.found] = "line not genotyped"
        notes += (*records.notes, *matches.notes("phenotyped lines", "have no genotypes"))
        if len(left := np.flatnonzero(reasons == "")):
            for rule, places in find_faults(records.take(left), **keep).items():
                reasons[left[places]] = RULES[rule][0]
                notes.append(fault_note(records, rule, left[places]))
        if len(left := np.flatnonzero(reasons == "")):
            reasons[left] = filter_plots(records.take(left), limits)
            if table["environment"].iloc[left].nunique() < limits.min_trials:
                notes.append(
                    Note("plots", "Too few trials to apply --min-trials", (records.trait,))
                )
        gone = table[reasons != ""]
        where = {name: gone[name].array for name in ("environment", "row")}
        why = reasons[reasons != ""]
        removed.append(
            removals("plot", gone["line"], why, gone["value"].array, trait=records.trait, **where)
        )
        kept[records.trait] = table[reasons == ""]
    return _side_by_side(kept), removed, notes


def _side_by_side(kept: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One table with a column per trait, and a row for each of the file's that has a value left."""
    tables = {t: table.set_index(["row", "environment"], drop=False) for t, table in kept.items()}
    values = pd.concat({trait: table["value"] for trait, table in tables.items()}, axis=1)
    rest = pd.concat(tables.values()).drop(columns=["row", "value", *kept], errors="ignore")
    rest = rest[~rest.index.duplicated()].rename(columns={new: own for own, new in RENAMED.items()})
    if (rest["environment"] == "").all():
        rest = rest.drop(columns="environment")
    return pd.concat([rest, values], axis=1).sort_index().reset_index(drop=True)
