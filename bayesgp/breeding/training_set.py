"""Which lines to phenotype, and how many, in order to predict some targets or a population."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.assess.result import Result
from bayesgp.breeding.training_groups import Groups, find_groups
from bayesgp.breeding.training_methods import METHODS, Problem, Selector, method_name
from bayesgp.data.dataset import Dataset, checksums
from bayesgp.errors import InputError, Note, some
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.names import match_names, split_names
from bayesgp.io.pedigree import refuse_pedigree
from bayesgp.io.read_genotypes import read_genotypes
from bayesgp.io.tables import Source, read_names
from bayesgp.progress import tracked

type Lines = Source | Iterable[object]

_CURVE_LINES = 500  # the curve runs to this many lines, or to twice the size
_RANDOM_SETS = 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrainingSet(Result):
    """A training set, or with PEVmean1 one for each target."""

    kind: ClassVar = "training-set"
    files: ClassVar = {"lines": "training_set", "curve": "reliability"}

    method: str
    size: int
    lines: pd.DataFrame  # line, rank, forced; group for Clustering; target for PEVmean1
    targets: pd.DataFrame  # line, reliability
    curve: pd.DataFrame  # size, reliability, random: the targets' mean at every size
    reliability: float  # the targets' mean, for this set

    def shown(self) -> dict[str, pd.DataFrame]:
        """The curve at round sizes, under its title."""
        sizes, longest = self.curve["size"], len(self.curve)
        step = next(s for s in (1, 5, 10, 25, 50, 100, 250, 500, longest) if longest <= 10 * s)
        shown = self.curve[(sizes % step == 0) | sizes.isin([self.size, longest])]
        return {"Expected reliability by size, beside that of random sets": shown.round(3)}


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
    """Choose `size` lines to train on. Lists of lines are files, tables, sequences, or "a,b,c".

    Parameters
    ----------
    genotypes, **reading
        As `read_genotypes` takes them, or a `Dataset`.
    targets
        The lines to predict, which are never chosen. By default, the whole population.
    method
        "full-kernel", "Random", "Clustering", "PEVmean", "PEVmean1" or "CDmean".
    candidates, include, exclude
        The lines that may, must and must not be chosen.
    heritability
        That of a line's record. By default λ = 2, which is about 0.5 for inbred lines.
    groups, clusters
        For Clustering: a table of lines and groups, or a marker; or how many groups to find.
    components
        The principal components of PEVmean and PEVmean1.
    seed
        Fixes Random and Clustering.

    Returns
    -------
    TrainingSet
        The lines, each target's expected reliability, and how that grows with the size.

    Examples
    --------
    >>> import bayesgp as bgp
    >>> chosen = bgp.training_set(bgp.simulate(40, 210).genotypes, 10, include="L01")
    >>> len(chosen.lines), chosen.lines["line"][0]
    (10, 'L01')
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
    refuse_pedigree(source, "training_set")
    calls = read_genotypes(source, **reading)
    problem, notes = _problem(calls.lines.sort_values(), size, lists)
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
    reliability = float(reliabilities.mean())
    whom = "the whole population" if targets is None else f"{len(problem.targets):,} targets"
    return TrainingSet(
        title=f"Chose {size:,} lines for {'each of ' * (method == 'PEVmean1')}{whom} by {method}. "
        f"Expected reliability: {reliability:.3f}",
        details=details | {"lambda": selector.noise, "seed": seed},
        notes=(*calls.notes, *selector.notes, *notes),
        method=method,
        size=size,
        lines=lines,
        targets=pd.DataFrame(
            {"line": names[problem.targets], "reliability": reliabilities.ravel()}
        ),
        curve=curve,
        reliability=reliability,
    )


def _provenance(options: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    words = {name: value for name, value in given.items() if isinstance(value, str | Path)}
    files = {name: value for name, value in words.items() if _is_file(value)}
    files["genotypes"] = given["genotypes"]
    return {"options": options | words, "inputs": checksums(**files)}


def _is_file(value: str | Path) -> bool:
    return len(Path(value).name) < 256 and Path(value).expanduser().is_file()


def _problem(
    lines: pd.Index, size: int, lists: dict[str, Lines | None]
) -> tuple[Problem, list[Note]]:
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
