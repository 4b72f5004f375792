"""Which stage-1 model a series of trials supports."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesgp.data.field_layout import LAYOUT, POSITIONS, read_layout
from bayesgp.errors import InputError, Note, unknown
from bayesgp.io.names import respellings
from bayesgp.io.numbers import is_missing
from bayesgp.io.records import Records

# Model → whether it separates years from locations, and whether it works on plots.
MODELS = {
    "full": (True, True),
    "means": (True, False),
    "merged": (False, True),
    "merged-means": (False, False),
}
FEWEST_ENVIRONMENTS = 20  # Sarinelli et al. (2019) found 19 too few to tell years from locations
FEWEST_LEVELS = 3
MOST_SHARED_LEVELS = 5000

# Of two terms with the same levels, the earlier stays.
_TERMS = {
    "line": ["line"],
    "line_by_environment": ["line", "environment"],
    "line_by_location": ["line", "location"],
    "line_by_year": ["line", "year"],
    "environment": ["environment"],
    "location": ["location"],
    "year": ["year"],
    "replicate": ["environment", "replicate"],
    "block": ["environment", "block"],
}
_SHARED = ("year", "location", "environment", "replicate", "block")


@dataclass(frozen=True, eq=False)
class Design:
    """The records to fit, and each one's level of each term, as codes that follow the names.

    With `fields`, each trial's layout has variances of its own, and is in `plots`, not in `shared`.
    `headers` names the records' columns that gave the layout.
    """

    model: str
    plots: pd.DataFrame
    shared: dict[str, np.ndarray]
    own: dict[str, np.ndarray]  # starts with "line"
    cell_term: bool
    fields: bool
    headers: list[str]
    notes: tuple[Note, ...]

    @property
    def by_plot(self) -> bool:
        """Whether the records are plots, and not means."""
        return MODELS[self.model][1] or self.fields

    @cached_property
    def trial(self) -> np.ndarray:
        """Each record's trial, as a place in `trial_names`."""
        return codes_of(self.plots, "environment")

    @property
    def trial_names(self) -> np.ndarray:
        """The environments, in order."""
        return np.sort(self.plots["environment"].unique().astype(object))


def find_design(records: Records, model: str | None = None, spatial: bool = True) -> Design:
    """The named model, or the fullest that the records support, without terms they confound.

    Rows and columns are used if `spatial`.
    """
    if model is not None and model not in MODELS:
        raise unknown("stage-1 model", model, MODELS)
    plots, notes = _tidy(records)
    layout, layout_notes = read_layout(records.table.assign(**plots.filter(["rep"])), spatial)
    plots = plots.join(layout)
    if plots["line"].nunique() < 2:
        raise InputError(f"{records.trait!r} has values for one line only. Add the other lines.")
    repeats = plots.duplicated(["line", "environment"]).sum()
    replicated = bool(repeats > plots.duplicated(["line", "environment", "value"]).sum())
    dated = {"year", "location"} <= set(plots)
    if model is None:
        model, reason = _choose(plots, dated, replicated)
        notes.append(Note("model", f"Stage-1 model {model!r}, because {reason}"))
    separate, by_plot = MODELS[model]
    if separate and not dated:
        raise InputError(
            f"The model {model!r} needs a year and a location for every record. Name their columns "
            "with --year-column and --location-column, or choose 'merged'."
        )
    if by_plot and not replicated:
        raise InputError(
            f"The model {model!r} needs replicates, and no line has two values in one environment. "
            f"Choose {'means' if separate else 'merged-means'!r}."
        )
    if not separate:
        plots = plots.drop(columns=["year", "location"], errors="ignore")
    if fields := (by_plot or not replicated) and _has_fields(plots, replicated):
        plots = _without_pasted_means(plots, notes)
        fields = _has_fields(plots, replicated)
    if fields or by_plot:
        notes += layout_notes
    else:
        keys = [name for name in ("line", "environment", "year", "location") if name in plots]
        plots = plots.groupby(keys, as_index=False)["value"].mean()
        if repeats:
            what = "Replicates were averaged" if replicated else "Copied rows were counted once"
            notes.append(Note("model", f"{what} within each environment"))
    if plots.groupby("line")["value"].nunique().max() == 1:
        raise InputError(
            f"No line has two different values of {records.trait!r}, so no error can be estimated. "
            "Such values need no stage 1: give them to `fit` as they are."
        )
    terms, twins = _distinct_terms(plots.drop(columns=[*LAYOUT] * fields, errors="ignore"))
    if lost := [text for term, text in twins.items() if by_plot or term != "line_by_environment"]:
        message = "Terms that this design cannot separate were left out"
        notes.append(Note("terms", message, (*lost,)))
    shared = {term: terms.pop(term) for term in _SHARED if term in terms}
    if (levels := sum(codes.max() + 1 for codes in shared.values())) > MOST_SHARED_LEVELS:
        raise InputError(
            f"The trials have {levels:,} environments and blocks, and the limit is "
            f"{MOST_SHARED_LEVELS:,}. Check that 'rep' holds blocks, or choose a model of means."
        )
    cell_term = terms.pop("line_by_environment", None) is not None
    headers = layout.attrs["headers"] if fields or by_plot else []
    return Design(model, plots, shared, terms, cell_term, fields, headers, tuple(notes))


def codes_of(plots: pd.DataFrame, *columns: str) -> np.ndarray:
    """Each record's level of the columns' combination, numbered in the order of the names."""
    return plots.groupby(list(columns)).ngroup().to_numpy()


def has_copied_replicates(plots: pd.DataFrame) -> pd.Series:
    """For each environment, whether it has replicates, and all are copies of one another."""
    repeats, copies = (
        plots.duplicated(["line", "environment", *value]).groupby(plots["environment"]).sum()
        for value in ([], ["value"])
    )
    return (repeats > 0) & (copies == repeats)


def _without_pasted_means(plots: pd.DataFrame, notes: list[Note]) -> pd.DataFrame:
    """A trial that gives each line's mean for all its plots keeps one of them, and no layout."""
    repeated = plots.duplicated(["line", "environment"])
    trials = has_copied_replicates(plots) & (repeated.groupby(plots["environment"]).mean() > 0.25)
    if not trials.any():
        return plots
    message = "All replicates are copies here, so the values were taken as line means"
    notes.append(Note("layout", message, (*trials.index[trials],)))
    means = plots["environment"].map(trials)
    for name in plots.columns.intersection(LAYOUT):
        plots[name] = plots[name].mask(means, np.nan if name in POSITIONS else "")
    return plots[~(means & repeated)].reset_index(drop=True)


def _has_fields(plots: pd.DataFrame, replicated: bool) -> bool:
    """Whether there is a trend to map, or incomplete blocks to pool over several trials."""
    trials = plots.groupby("environment")
    varying = trials[list(plots.columns.intersection(LAYOUT))].nunique().max() > 1
    incomplete = "replicate" in plots or (not replicated and varying.get("block", False))
    return bool(varying.filter(POSITIONS).any() or (incomplete and trials.ngroups > 1))


def _choose(plots: pd.DataFrame, dated: bool, replicated: bool) -> tuple[str, str]:
    count = plots["environment"].nunique()
    where = f"{count} environment{'s' * (count > 1)}"
    separate = False
    if dated:
        years, locations = plots["year"].nunique(), plots["location"].nunique()
        separate = count >= FEWEST_ENVIRONMENTS and min(years, locations) >= FEWEST_LEVELS
        where += f" in {years} years at {locations} locations"
        where += "" if separate else " (too few to separate the two)"
    else:
        where += " without years and locations"
    model = next(name for name, form in MODELS.items() if form == (separate, replicated))
    how = "replicated plots" if replicated else "one value for each line and environment"
    return model, f"the data have {where}, and {how}"


def _distinct_terms(plots: pd.DataFrame) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    terms = {"mean": np.zeros(len(plots), dtype=int), "residual": np.arange(len(plots))}
    lost = {}
    for term, columns in _TERMS.items():
        if set(columns) <= set(plots):
            codes = codes_of(plots, *columns)
            twins = (name for name, other in terms.items() if _same_levels(codes, other))
            if (twin := next(twins, None)) is None:
                terms[term] = codes
            elif plots[columns[-1]].nunique() > 1:
                lost[term] = f"{term} (same levels as {twin})"
    del terms["mean"], terms["residual"]
    return terms, lost


def _same_levels(first: np.ndarray, second: np.ndarray) -> bool:
    levels = first.max() + 1
    return levels == second.max() + 1 and levels == len(np.unique(first * levels + second))


def _tidy(records: Records) -> tuple[pd.DataFrame, list[Note]]:
    """The design's columns with one spelling for each name."""
    plots, notes = records.table[["line", "environment", "value"]].copy(), []
    for name in ("year", "location", "rep"):
        if name in records.table:
            blank = is_missing(records.table[name])
            if name == "rep" or not blank.any():
                plots[name] = records.table[name].mask(blank, "")
            elif not blank.all():
                rows = records.places(blank)
                notes.append(Note("model", f"The {name} is not used, as some rows lack it", rows))
    for name in plots.columns.intersection(["line", "year", "location", "rep"]):
        if respelled := respellings(plots[name]):
            plots[name] = plots[name].replace(respelled)
            items = tuple(f"{typed} → {kept}" for typed, kept in respelled.items())
            notes.append(Note("names matched", f"Spellings of a {name} were joined", items))
    for name in plots.columns.intersection(["year", "location"]):
        if plots.groupby("environment")[name].nunique().max() > 1:  # pooled at the user's word
            del plots[name]
    return plots, notes
