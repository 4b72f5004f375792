"""A user's own sets of markers, each of which gets a variance."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from bayesgp.errors import InputError, Note, some
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.names import MARKER_HEADERS, find_header, match_names
from bayesgp.io.tables import Source, label_of, read_table

type Partition = Source | Mapping[str, str] | pd.Series


def with_partition(
    genotypes: Genotypes, partition: Partition
) -> tuple[Genotypes, tuple[Note, ...]]:
    """The `genotypes` with each marker's set in the column `partition` of their map, and notes.

    `partition` is a mapping from marker to set, or a table of the two.
    """
    if isinstance(partition, Mapping | pd.Series):
        sets = pd.Series(partition, dtype="str")
    else:
        sets = _read(partition)
    if len(twice := sets.index[sets.groupby(level=0).transform("nunique") > 1]):
        raise InputError(
            f"These markers are in two sets: {some(twice.unique())}. Keep one for each."
        )
    matches = match_names(sets.index, genotypes.markers.index)
    if not matches.found.any():
        raise InputError(f"No marker of the partition is genotyped: {some(sets.index)}.")
    labels = pd.Series("", genotypes.markers.index)
    labels.iloc[matches.index[matches.found]] = sets.to_numpy()[matches.found]
    notes = matches.notes("markers of the partition", "are not genotyped")
    return replace(genotypes, markers=genotypes.markers.assign(partition=labels)), notes


def _read(source: Source) -> pd.Series:
    table = read_table(source)
    marker = find_header(table, MARKER_HEADERS) or table.columns[0]
    others = table.columns.drop(marker)
    column = others[0] if len(others) == 1 else find_header(others, ("set", "partition"))
    if column is None or table.empty:
        raise InputError(
            f"{label_of(source, 'partition')} needs rows under two columns, marker and set. It has "
            f"{len(table):,} under {some(table.columns)}."
        )
    names = table[column].str.normalize("NFC").str.replace("\xa0", " ")
    return names.set_axis(table[marker])
