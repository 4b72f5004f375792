"""Matching names as people type them: lines, markers, traits and column headers."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesgp.errors import Note

_PUNCTUATION = re.compile(r"(?:[^\w+]|_)+")  # "+" is part of a name: CL+ is not CL
_MOST_COMPARISONS = 20_000_000

# Headers that mean the same, folded, best first.
LINE_HEADERS = (
    *("line", "linename", "lineid", "lines", "germplasmname", "germplasm", "genotype"),
    *("genotypename", "genotypeid", "geno", "gen", "accessionname", "accession", "variety"),
    *("cultivar", "clone", "taxa", "taxon", "gid", "iid", "individual", "sample", "samplename"),
    *("sampleid", "samplenamelabid", "subjectid", "platewell", "entryname", "entry"),
)
MARKER_HEADERS = (
    *("marker", "markername", "markerid", "markers", "rs", "rsid", "alleleid", "snpname"),
    *("snpid", "snp", "cloneid", "locus", "locusname", "probesetid", "variant", "variantid"),
)
PLAIN_HEADERS = ("name", "id")
CHROMOSOME_HEADERS = ("chromosome", "chrom", "chr", "linkagegroup", "lg")
POSITION_HEADERS = ("position", "pos", "positionbp", "posbp", "bp", "positioncm", "poscm", "cm")


def fold(name: object) -> str:
    """A name without its case, spaces and punctuation."""
    return _PUNCTUATION.sub("", _caseless(name))


def find_header(headers: Iterable[str], wanted: Iterable[str]) -> str | None:
    """The one of `headers` that folds to the earliest of the `wanted` names, if any."""
    folded = {fold(header): header for header in reversed(list(headers))}
    return next((folded[name] for name in wanted if name in folded), None)


def find_name(name: object, known: Iterable[str]) -> str | None:
    """The known spelling of one name, if it has exactly one."""
    known = list(known)
    place = match_names([name], known).index[0]
    return known[place] if place >= 0 else None


@dataclass(frozen=True, eq=False)
class Matches:
    """`index[i]` is the place in `known` of `names[i]`, or -1."""

    names: list[str]
    known: list[str]
    index: np.ndarray

    @property
    def found(self) -> np.ndarray:
        """Whether each name has a match."""
        return self.index >= 0

    def respelled(self) -> tuple[str, ...]:
        """'typed → known' for each name that matched, but not exactly."""
        places = dict(zip(self.names, self.index.tolist(), strict=True))
        return tuple(
            f"{name} → {self.known[place]}"
            for name, place in places.items()
            if place >= 0 and name != self.known[place]
        )

    def unmatched(self) -> tuple[str, ...]:
        """Each name without a match, with its nearest candidates."""
        names = list(dict.fromkeys(self.names[i] for i in np.flatnonzero(~self.found)))
        if not names or not self.known:
            return tuple(names)
        from rapidfuzz import fuzz, process

        keys = [fold(name) for name in self.known]
        for i, name in enumerate(names[: _MOST_COMPARISONS // len(keys)]):
            near = process.extract(fold(name), keys, scorer=fuzz.ratio, limit=3, score_cutoff=60)
            if near:
                names[i] += f" (nearest: {' / '.join(self.known[hit[2]] for hit in near)})"
        return tuple(names)

    def notes(self, what: str, unmatched: str | None = None) -> tuple[Note, ...]:
        """Notes on the loose matches of `what` ("lines"), and on the rest if `unmatched` is their
        fate.
        """
        notes = []
        if loose := self.respelled():
            message = f"{len(loose):,} of the {what} matched despite case, spaces or punctuation"
            notes.append(Note("names matched", message, loose))
        if unmatched and (lost := self.unmatched()):
            notes.append(Note("names unmatched", f"{len(lost):,} of the {what} {unmatched}", lost))
        return tuple(notes)


def match_names(names: Iterable[object], known: Iterable[object]) -> Matches:
    """The place of each of `names` among the `known` ones.

    An exact match wins. Otherwise a name matches the one known name that differs from it only in
    case, spaces or punctuation. Breaks between digits carry meaning: 1-11 never matches 11-1, and
    it matches 111 only if no other name competes for that.
    """
    typed, targets = _strings(names), _strings(known)
    places = {name: i for i, name in reversed(list(enumerate(targets)))}
    if rest := set(typed) - places.keys():
        candidates, namesakes = _by_key(places), _by_key(set(typed))
        for name in rest:
            key = fold(name)
            if len(candidates.get(key, ())) != 1 or not key:
                continue
            ours, theirs = _breaks(name), _breaks(target := candidates[key][0])
            alone = all(_breaks(other) == ours for other in namesakes[key])
            if ours == theirs or (alone and (ours < theirs or theirs < ours)):
                places[name] = places[target]
    return Matches(typed, targets, np.array([places.get(name, -1) for name in typed], np.intp))


def respellings(names: pd.Series) -> dict[str, str]:
    """Each of `names` that differs from a commoner one in case or punctuation alone → that one."""
    counts = names.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return {
        name: group[0]
        for group in _by_key(counts.index).values()
        if len(group) > 1
        for name, found in zip(group[1:], match_names(group, group[:1]).found[1:], strict=True)
        if found
    }


def split_names(names: str | Sequence[str] | None) -> list[str]:
    """An option that holds several names, as a sequence or with commas between them."""
    listed = names.split(",") if isinstance(names, str) else names or ()
    return [str(name).strip() for name in listed if str(name).strip()]


def tally(message: str, count: int) -> str:
    """A message about `count` things: "{n} line[s] [was|were] merged"."""
    message = re.sub(r"\[(?:(\w+)\|)?(\w+)\]", lambda m: m[1 if count == 1 else 2] or "", message)
    return message.replace("{n}", f"{count:,}")


def _strings(names: Iterable[object]) -> list[str]:
    return [str(name) for name in (names.tolist() if hasattr(names, "tolist") else names)]


def _caseless(name: object) -> str:
    return unicodedata.normalize("NFKC", str(name)).casefold()


def _by_key(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[fold(name)].append(name)
    return groups


def _breaks(name: str) -> set[int]:
    """Where, in the folded name, punctuation stood between two digits."""
    breaks, joined = set(), ""
    for word in _PUNCTUATION.split(_caseless(name)):
        if joined[-1:].isdigit() and word[:1].isdigit():
            breaks.add(len(joined))
        joined += word
    return breaks
