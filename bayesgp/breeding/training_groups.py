"""The groups that Clustering samples from: given, read from a marker, or found by k-means."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from bayesgp.breeding.training_methods import Selector
from bayesgp.errors import InputError, Note, some
from bayesgp.io.names import LINE_HEADERS, find_header, find_name, match_names, respellings
from bayesgp.io.numbers import is_missing
from bayesgp.io.tables import Source, label_of, read_table

type Groups = Source | pd.Series | Mapping[str, object]

_HEADERS = ("group", "cluster", "subpopulation", "population", "family", "program", "programme")
_COMPONENTS, _MOST_CLUSTERS, _SILHOUETTE_LINES = 10, 10, 2000
_UNKNOWN = "(none)"


def find_groups(
    selector: Selector, groups: Groups | None, clusters: int | None, seed: int
) -> tuple[np.ndarray, tuple[Note, ...]]:
    """Each line's group, by name. `groups` is a table of lines and groups, or a marker's name."""
    genotypes = selector.genome.genotypes
    if groups is None:
        return _cluster(selector.scores[:, :_COMPONENTS], clusters, seed)
    if clusters is not None:
        raise InputError("Give groups, or a number of clusters to find, but not both.")
    notes: tuple[Note, ...] = ()
    if isinstance(groups, str | Path) and not Path(groups).exists():
        if (marker := find_name(groups, genotypes.markers.index)) is None:
            raise InputError(f"groups is {str(groups)!r}, which is neither a file nor a marker.")
        calls = genotypes.dosage[:, genotypes.markers.index.get_loc(marker)].round()
        labels = np.array([f"{marker}={c:g}" if c == c else _UNKNOWN for c in calls], dtype=object)
    else:
        labels, notes = _read(groups, genotypes.lines)
    if lost := tuple(genotypes.lines[labels == _UNKNOWN]):
        notes += (Note("groups", f"{len(lost):,} lines have no group, and form their own", lost),)
    return labels, notes


def _read(groups: Groups, lines: pd.Index) -> tuple[np.ndarray, tuple[Note, ...]]:
    if isinstance(groups, pd.Series | Mapping):
        groups = pd.Series(groups).rename_axis("line").reset_index(name="group")
    label, table = label_of(groups, "table of groups"), read_table(groups)
    line = find_header(table, LINE_HEADERS) or table.columns[0]
    others = table.columns.drop(line)
    group = find_header(others, _HEADERS) or (others[0] if len(others) == 1 else None)
    if group is None or table.empty or is_missing(table[line]).all():
        raise InputError(
            f"{label} needs rows with a 'line' and a 'group'. It has {some(table.columns)}."
        )
    matches = match_names(table[line], lines)
    if not matches.found.any():
        raise InputError(f"{label} names no genotyped line: {some(matches.unmatched(), 3)}.")
    known = table[group].set_axis(matches.index)[matches.found & ~is_missing(table[group])]
    spelling = known.replace(respellings(known))
    if len(twice := lines[spelling.index[spelling.groupby(level=0).transform("nunique") > 1]]):
        raise InputError(f"{label} puts {some(twice.unique())} in two groups. Keep one row a line.")
    labels = np.full(len(lines), _UNKNOWN, dtype=object)
    labels[spelling.index] = spelling
    return labels, matches.notes("lines in the table of groups")


def _cluster(
    scores: np.ndarray, clusters: int | None, seed: int
) -> tuple[np.ndarray, tuple[Note, ...]]:
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    if not 2 <= (2 if clusters is None else clusters) < len(scores):
        raise InputError(
            f"{len(scores):,} lines cannot form {clusters} clusters. Ask for 2 or more."
        )
    counts = [clusters] if clusters else range(2, min(_MOST_CLUSTERS + 1, len(scores)))
    with warnings.catch_warnings(action="ignore"):  # identical lines may give fewer clusters
        found = [KMeans(k, n_init=5, random_state=seed).fit_predict(scores) for k in counts]
    some_lines = np.random.default_rng(seed).permutation(len(scores))[:_SILHOUETTE_LINES]
    codes = max(found, key=lambda codes: silhouette_score(scores[some_lines], codes[some_lines]))
    codes = pd.factorize(codes)[0]
    message = (
        f"{codes.max() + 1} groups were found by k-means on {scores.shape[1]} principal "
        "components, of these sizes"
    )
    labels = np.array([f"cluster{code + 1}" for code in codes], dtype=object)
    return labels, (Note("groups", message, tuple(map(str, np.bincount(codes)))),)
