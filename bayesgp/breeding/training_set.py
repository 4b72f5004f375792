"""Which lines to phenotype, and how many, in order to predict some targets or a population."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.breeding.training_groups import Groups, find_groups
from bayesgp.breeding.training_methods import METHODS, Problem, Selector, method_name
from bayesgp.data.dataset import Dataset, checksums
from bayesgp.errors import InputError, Note, some
from bayesgp.folders import Shown, result_folder
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.names import match_names, split_names
from bayesgp.io.read_genotypes import read_genotypes
from bayesgp.io.tables import Source, read_names
from bayesgp.io.writing import write_table
from bayesgp.progress import tracked

type Lines = Source | Iterable[object]

_CURVE_LINES = 500  # the curve runs to this many lines, or to twice the size
_RANDOM_SETS = 10


@dataclass(frozen=True, eq=False)
class TrainingSet(Shown):
    """A training set, or with PEVmean1 one for each target."""

    method: str
    size: int
    lines: pd.DataFrame  # line, rank, forced; group for Clustering; target for PEVmean1
    targets: pd.DataFrame  # line, reliability
    curve: pd.DataFrame  # size, reliability, random: the targets' mean at every size
    notes: tuple[Note, ...]
    details: dict[str, Any]

    @property
    def reliability(self) -> float:
        """The targets' mean expected reliability."""
        return float(self.targets["reliability"].mean())

    def save(self, folder: str | Path, report: bool = True) -> None:
        """Write `training_set.csv`, `targets.csv`, `reliability.csv` and `run.json`."""
        with result_folder(
            folder, "training-set", self.details, self.notes, self if report else None
        ) as stage:
            write_table(self.lines, stage / "training_set.csv")
            write_table(self.targets, stage / "targets.csv")
            write_table(self.curve, stage / "reliability.csv")

    def __repr__(self) -> str:
        return (
            f"TrainingSet: {self.size:,} lines by {self.method}; expected reliability "
            f"{self.reliability:.3f} over {len(self.targets):,} targets"
        )


def training_set(
    genotypes: Source | Genotypes | Dataset,
    size: int,
    targets: Lines | None = None,
    *,
    method: str = METHODS[0],
    candidates: Lines | None = None,
    include: Lines | None = None,
    exclude: Lines | None = None,
    heritability: float | None = None,
    groups: Groups | None = None,
    clusters: int | None = None,
    components: int = 100,
    seed: int = 1,
    **reading: Any,
) -> TrainingSet:
    """Choose `size` lines to train on. Targets are never chosen; without any, all lines are.

    Lists of lines are files, tables, sequences, or names with commas between them. `heritability`
    is that of a line's record. `groups` and `clusters` are for Clustering, and `components` for
    PEVmean and PEVmean1. Other options go to `read_genotypes`.
    """
    method = method_name(method)
    if method == "PEVmean1" and targets is None:
        raise InputError("PEVmean1 finds a set for each target. Give targets, or choose PEVmean.")
    if method != "Clustering" and (groups is not None or clusters is not None):
        raise InputError(f"{method} does not use groups. Choose the method Clustering.")
    if seed < 0:
        raise InputError(f"seed is {seed}. Give zero or more.")
    lists = {"targets": targets, "candidates": candidates, "include": include, "exclude": exclude}
    source = genotypes.genotypes if isinstance(genotypes, Dataset) else genotypes
    calls = read_genotypes(source, **reading)
    problem, notes = _pose(calls.lines.sort_values(), size, lists)
    selector = Selector(calls, heritability, components)
    names, labels = selector.genome.lines, None
    if method == "Clustering":
        labels, group_notes = find_groups(selector, groups, clusters, seed)
        problem = replace(problem, groups=pd.factorize(labels)[0])
        notes += group_notes

    count = min(len(problem.candidates), max(_CURVE_LINES, 2 * size))
    own_rng, *random_rngs = np.random.default_rng(seed).spawn(1 + _RANDOM_SETS)
    each = problem.targets[:, None] if method == "PEVmean1" else [problem.targets]

    def search(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        order = selector.rank(method, replace(problem, targets=targets), size, count, own_rng)
        reliabilities = selector.reliabilities(order, targets)
        return order[:size], reliabilities[size - 1].copy(), reliabilities.mean(axis=1)

    def at_random(rng: np.random.Generator) -> np.ndarray:
        order = selector.rank("Random", problem, size, count, rng)
        return selector.reliabilities(order, problem.targets).mean(axis=1)

    jobs: list[Callable] = [partial(search, targets) for targets in each]
    jobs += [partial(at_random, rng) for rng in random_rngs]
    done = list(tracked("Choosing lines", cores.stream(lambda job: job(), jobs, 8), len(jobs)))
    found, random_curves = done[: len(each)], done[len(each) :]
    sets, reliabilities, curves = map(np.array, zip(*found, strict=True))
    rank = np.tile(np.arange(1, size + 1), len(sets))
    lines = pd.DataFrame(
        {"line": names[sets.ravel()], "rank": rank, "forced": rank <= problem.forced}
    )
    if method == "PEVmean1":
        lines["target"] = names[problem.targets.repeat(size)]
    if labels is not None:
        lines["group"] = labels[sets[0]]
        notes += _short_groups(labels, problem, size)
    curve = pd.DataFrame({"size": np.arange(1, count + 1), "reliability": curves.mean(axis=0)})
    curve["random"] = np.mean(random_curves, axis=0)
    options = {"method": method, "size": size, "heritability": heritability, "clusters": clusters}
    given = {"genotypes": genotypes, "groups": groups, **lists, **reading}
    details = _provenance(options | {"components": components}, given)
    return TrainingSet(
        method,
        size,
        lines,
        pd.DataFrame({"line": names[problem.targets], "reliability": reliabilities.ravel()}),
        curve,
        (*calls.notes, *selector.notes, *notes),
        details | {"lambda": selector.noise, "seed": seed},
    )


def _provenance(options: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    words = {name: value for name, value in given.items() if isinstance(value, str | Path)}
    files = {name: value for name, value in words.items() if _is_file(value)}
    files["genotypes"] = given["genotypes"]
    return {"options": options | words, "inputs": checksums(**files)}


def _is_file(value: str | Path) -> bool:
    return len(Path(value).name) < 256 and Path(value).expanduser().is_file()


def _pose(lines: pd.Index, size: int, lists: dict[str, Lines | None]) -> tuple[Problem, list[Note]]:
    notes: list[Note] = []
    named = {role: np.zeros(len(lines), dtype=bool) for role in lists}
    for role, source in lists.items():
        if isinstance(source, str) and not _is_file(source):
            names = split_names(source)
        elif source is None or (
            isinstance(source, list | tuple) and not source and role != "targets"
        ):
            named[role][:] = role == "candidates" and source is None
            continue
        else:
            names = read_names(source)
        matches = match_names(names, lines)
        if not matches.found.any() or (role == "include" and not matches.found.all()):
            raise InputError(
                f"{role}: {some(matches.unmatched(), 3)} matches no file or genotyped line. Check "
                "the path, or spell the names as the genotypes do."
            )
        named[role][matches.index[matches.found]] = True
        notes += matches.notes(f"lines in {role}", "are not genotyped and were set aside")
    for role in ("targets", "exclude"):
        if (both := named["include"] & named[role]).any():
            raise InputError(f"{some(lines[both])}: in both include and {role}. Keep each in one.")
    free = named["candidates"] & ~(named["targets"] | named["include"] | named["exclude"])
    forced = np.flatnonzero(named["include"])
    pool = np.r_[forced, np.flatnonzero(free)]
    if not max(1, len(forced)) <= size <= len(pool):
        raise InputError(
            f"size is {size:,}, but {len(pool):,} lines can be chosen and {len(forced):,} must be. "
            "Change the size, or the lists of lines."
        )
    targets = np.flatnonzero(named["targets"] | (lists["targets"] is None))
    return Problem(pool, targets, len(forced)), notes


def _short_groups(labels: np.ndarray, problem: Problem, size: int) -> list[Note]:
    wanted = pd.Series(labels[problem.targets]).value_counts(normalize=True) * size
    there = pd.Series(labels[problem.candidates]).value_counts().reindex(wanted.index, fill_value=0)
    short = tuple(
        f"{g} ({there[g]} of {wanted[g]:.0f})" for g in wanted.index[there < wanted.round()]
    )
    message = "These groups have too few candidates for their share, and others fill the gap"
    return [Note("groups", message, short)] if short else []
