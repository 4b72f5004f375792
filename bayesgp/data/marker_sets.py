"""Sets of markers, by subgenome, chromosome, homoeologous group or a column of the map."""

import numpy as np
import pandas as pd

from bayesgp.data.coding import Coding
from bayesgp.errors import unknown
from bayesgp.io.subgenomes import whole_chromosomes

type MarkerSet = tuple[str, str]
"""A way of labelling the markers, and one of its labels."""

ALL: MarkerSet = ("all", "")


class MarkerSets(dict[MarkerSet, np.ndarray]):
    """Each set's places among the markers of a `coding`, found when first asked for. `table` is
    the map of all the markers."""

    def __init__(self, table: pd.DataFrame, coding: Coding) -> None:
        super().__init__({ALL: coding.places})
        self.table, self.coding = table, coding
        self._labels: dict[str, np.ndarray] = {}

    def __missing__(self, key: MarkerSet) -> np.ndarray:
        by, label = key
        if by not in self._labels:
            self._labels[by] = marker_labels(self.table, by).to_numpy(object)[self.coding.columns]
        if not len(places := np.flatnonzero(self._labels[by] == label)):
            raise unknown(by, label, sorted_labels(pd.Series(self._labels[by])))
        return self.setdefault(key, places)

    def names(self, key: MarkerSet) -> pd.Index:
        """The names of a set's markers."""
        return self.table.index[self.coding.columns[self[key]]]


def marker_labels(markers: pd.DataFrame, by: str) -> pd.Series:
    """Each marker's label; "" is none. In a column of the user's, a blank is `other`."""
    if by in ("group", "homoeolog"):
        group = _groups(markers)
        label = "group" + group if by == "group" else group + "|" + markers["subgenome"]
        return label.where(group != "", "")
    if by not in markers:
        raise unknown("partition", by, ["group", *markers.select_dtypes(exclude="number")])
    if by == "chromosome":
        return whole_chromosomes(markers)
    labels = markers[by].astype("str").fillna("")
    return labels if by == "subgenome" else labels.replace("", "other")


def sorted_labels(labels: pd.Series) -> list[str]:
    """The distinct labels, with numbers in their natural order."""
    found = [label for label in labels.unique() if label]
    return sorted(found, key=lambda label: (len(label) if label[0].isdigit() else 0, label))


def _groups(markers: pd.DataFrame) -> pd.Series:
    """The homoeologous group: the map's column of that name, else the chromosome's number."""
    if "homoeologous_group" in markers:
        return markers["homoeologous_group"].astype("str").fillna("")
    return whole_chromosomes(markers).str.extract(r"0*(\d+)", expand=False).fillna("")
