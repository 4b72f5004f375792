"""Ranking lines. Every probability is the share of the posterior's draws in which it is so."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.assess.result import Result
from bayesgp.breeding.chromosomes import split_values
from bayesgp.breeding.culling import Culling, SingleTraits, beside
from bayesgp.breeding.goal import VALUES, Goal
from bayesgp.breeding.marker_values import MarkerValues
from bayesgp.breeding.targets import Environments
from bayesgp.breeding.weighing import Fits
from bayesgp.errors import InputError, Note, unknown
from bayesgp.inference.summary import COLUMNS, summarise
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.names import find_name
from bayesgp.io.subgenomes import why_no_subgenomes
from bayesgp.io.tables import Source
from bayesgp.io.weights import Weights, direction, formula, read_weights
from bayesgp.results.own_part import own_part_notes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Selection(Result):
    """`table` ranks the candidates, of which `size` make the top share. `subgenomes` ranks them on
    each subgenome, `best` has the first few of each, and `correlations` relates the subgenomes'
    values among them. `criterion` says in words what was ranked.

    With several traits, `table` has each one's value on its own scale, and `gains` what the top
    share gains in each. `culled` has the candidates that missed a culling limit."""

    kind: ClassVar = "select"
    files: ClassVar = {
        "table": "selection",
        "subgenomes": "subgenome_values",
        "best": "subgenome_best",
        "correlations": "subgenome_correlations",
        "chromosomes": "chromosome_values",
    }

    criterion: str
    size: int
    check: str | None
    table: pd.DataFrame
    subgenomes: pd.DataFrame
    best: pd.DataFrame
    correlations: pd.DataFrame
    chromosomes: pd.DataFrame | None
    gains: pd.DataFrame
    culled: pd.DataFrame

    def shown(self) -> dict[str, pd.DataFrame]:
        """The first lines overall and in each subgenome, by title."""
        shown = {"Best lines": self.table.head(10).drop(columns="phenotyped")}
        if len(self.gains):
            shown[f"Expected gain in each trait from the best {self.size:,}"] = self.gains
        if len(self.best):
            leaders = self.best[self.best["rank"] <= 3]
            shown["Best for each subgenome"] = leaders.drop(columns=["rank_lower", "rank_upper"])
            shown["Correlations between subgenome values"] = self.correlations
        return shown


def select(
    fit: Fits,
    *,
    value: str = "performance",
    subgenome_weights: Weights | None = None,
    trait_weights: Weights | None = None,
    environments: Environments | None = None,
    cull: Culling | None = None,
    top: float = 0.1,
    check: str | None = None,
    candidates: Source | Sequence[str] | None = None,
    lower_is_better: bool = False,
    no_worse_than: str | float | None = None,
    best: int = 10,
    chromosomes: bool = False,
    genotypes: Source | Genotypes | None = None,
    **reading: Any,
) -> Selection:
    """Rank lines by their posterior mean, with the uncertainty of each value and rank.

    Parameters
    ----------
    fit
        A fit or its folder, or a list of them, one for each trait.
    value
        "performance" for a variety, "additive" for a parent, or "total": performance without the
        line's own part, which markers miss.
    subgenome_weights, trait_weights
        As "0,0,1", "D=1", a list or a mapping. A trait's weight is per unit of that trait.
    environments
        Rank on the mean of these target environments: names, or weights such as "dry=2,wet=1".
    cull
        Limits that a line's estimate must meet, on the traits' own scales: "protein>=12,height<90".
    top
        The top share of the candidates or, from 1 up, their number.
    check
        A line to beat.
    lower_is_better
        Rank the lowest value first.
    no_worse_than
        A class, share or count. `p_no_worse` is the chance that a plot does at least as well.
    candidates
        Rank only these lines: a list, or a file of names.
    best
        How many lines to list for each subgenome.
    chromosomes
        Also give each candidate's value for every chromosome.
    genotypes, **reading
        Lines genotyped after the fit, as `Fit.predict` takes them. They are then the candidates,
        unless others are listed.

    Returns
    -------
    Selection
        The ranking in `table`, and that on each subgenome.

    Examples
    --------
    >>> import bayesgp as bgp
    >>> fit = bgp.Model(bgp.simulate(40, 210).dataset(), "grain_yield", "G").sample(ess=50)
    >>> chosen = bgp.select(fit, top=4)
    >>> round(float(chosen.table["p_top"].sum()), 6)
    4.0
    """
    if value not in VALUES:
        raise unknown("value", value, VALUES)
    if best < 1:
        raise InputError(f"best is a number of lines, and must be 1 or more, not {best}.")
    goal = Goal(fit, trait_weights, genotypes, environments, **reading)
    everyone, traits = goal.places(candidates, "candidates"), SingleTraits(goal, value, cull)
    kept = traits.kept("candidates", everyone)
    places, culled = everyone[kept], pd.DataFrame({"line": goal.lines[everyone[~kept]]})
    if traits.limits:
        message = f"{len(culled):,} candidates missed {' or '.join(map(str, traits.limits))}"
        goal.notes.append(Note("culled", message, tuple(culled["line"])))
    lines, size, markers = goal.lines[places], _top_size(top, len(places)), MarkerValues(goal)
    draws, criterion, weights = _criterion(goal, markers, value, subgenome_weights)
    sign = direction(lower_is_better, goal.weights, weights)
    columns = _ranking(draws.take(places, axis=1), size, sign)
    later = genotypes is not None or "pedigree" in reading
    if value == "performance" and weights is None and not later and not goal.environments:
        for own, weight in goal.fits:
            goal.notes += own_part_notes(own, places, size, sign * weight)
    if check is not None:
        if (found := find_name(check, goal.lines)) is None:
            raise unknown("check line", check, goal.lines)
        check, standard = found, draws[:, [goal.lines.get_loc(found)]]
        beats = (sign * (draws[:, places] - standard) > 0).mean(axis=0)
        columns["p_beats_check"] = np.where(lines == check, np.nan, beats)
    columns |= {"phenotyped": goal.phenotyped[places], **goal.track_record.of_lines(lines)}
    if weights is None:
        columns |= goal.track_record.on_scale(columns["mean"])
    if (observed := goal.observed(value)) and weights is None:
        scale, values = observed[0], observed[1][:, places]
        columns["trait_scale"] = scale.expected(values).mean(axis=0)
        if no_worse_than is not None:
            lowest = sign * goal.fits[0][1] < 0
            columns["p_no_worse"] = scale.no_worse(values, no_worse_than, lowest)
    elif no_worse_than is not None:
        raise InputError("no_worse_than needs one fit with a --family, and no subgenome weights.")
    table = beside(pd.DataFrame({"line": lines} | columns), traits.values(places))
    parts = {name: values.take(places, axis=1) for name, values in markers.by_subgenome.items()}
    subgenomes = _subgenome_rankings(parts, lines, columns["rank"], size, sign)
    if parts and goal.has("structure"):
        goal.notes.append(Note("structure", "The removed structure is in no subgenome's value"))
    split = split_values(goal, markers, "chromosome").values if chromosomes else None
    criterion = f"{'lowest' if lower_is_better else 'highest'} {criterion}"
    options: dict[str, Any] = {"value": value, "subgenome_weights": weights, "top": top}
    options |= {"check": check, "no_worse_than": no_worse_than, "candidates": len(places)}
    options |= {"lower_is_better": lower_is_better, "best": best}
    options["cull"] = [*map(str, traits.limits)]
    return Selection(
        title=f"Ranked {len(table):,} lines by the {criterion}\np_top is the chance of being among "
        f"the best {size:,}; intervals are central 95%",
        details=goal.details(criterion, options),
        criterion=criterion,
        notes=tuple(goal.notes),
        size=size,
        check=check,
        table=table.sort_values("rank", ignore_index=True),
        subgenomes=subgenomes,
        best=subgenomes[subgenomes["rank"] <= best].reset_index(drop=True),
        correlations=_correlations(parts),
        chromosomes=split if split is None else split[split["line"].isin(lines)],
        gains=traits.gains(places[table["rank"] <= size], everyone),
        culled=beside(culled, traits.values(everyone[~kept])),
    )


def _top_size(top: float, candidates: int) -> int:
    if 0 < top < 1:
        return int(np.clip(round(top * candidates), 1, candidates - 1))
    if 1 <= top < candidates and top == int(top):
        return int(top)
    raise InputError(
        f"top must be a share between 0 and 1, or a count below {candidates:,}, which is how many "
        f"candidates are within any culling limits; not {top:g}."
    )


def _criterion(
    goal: Goal, markers: MarkerValues, value: str, given: Weights | None
) -> tuple[np.ndarray, str, dict[str, float] | None]:
    if given is None:
        name = value if value == "performance" else f"{value} value"
        return goal.line_draws(value), f"{name} of {goal.name}", None
    if not markers.subgenomes:
        raise InputError(
            "Weights on subgenomes need a fit with markers on two or more. "
            + why_no_subgenomes(goal.genotypes.markers)
        )
    weights = read_weights(given, markers.subgenomes, "subgenome")
    draws = np.sum([w * markers.by_subgenome[name] for name, w in weights.items()], axis=0)
    return draws, f"additive value of {goal.name} in {formula(weights)}", weights


def _ranking(draws: np.ndarray, size: int, sign: int) -> dict[str, Any]:
    """The columns of a table, for the lines in the order of the draws."""
    count, lines = draws.shape
    summary, order = dict(zip(COLUMNS, summarise(draws), strict=True)), _orders(-sign * draws)
    ranks = np.empty((lines, count), "i4")
    ranks.ravel()[order * count + np.arange(count)[:, None]] = np.arange(1, lines + 1, dtype="i4")
    ranks.sort(axis=1)
    tail = int(0.025 * (count - 1))
    return {
        "rank": np.argsort(np.argsort(-sign * summary["mean"], stable=True)) + 1,
        **summary,
        "p_top": np.bincount(order[:, :size].ravel(), minlength=lines) / count,
        "rank_lower": ranks[:, tail],
        "rank_upper": ranks[:, -1 - tail],
    }


def _orders(draws: np.ndarray) -> np.ndarray:
    """Each row's `argsort`, in half the time. A single-precision number leaves the last 29 bits of
    a double empty, so there each carries its place through a plain sort."""
    keys = draws.astype(np.float32, copy=False).astype(float)
    bits = keys.view(np.int64)
    bits |= np.arange(draws.shape[1])
    keys.sort(axis=1)
    bits &= 2**29 - 1
    return bits


def _subgenome_rankings(
    parts: dict[str, np.ndarray], lines: pd.Index, overall: np.ndarray, size: int, sign: int
) -> pd.DataFrame:
    """The `lines` in order of rank on each subgenome, from the draws of its `parts`."""

    def ranked(name: str) -> pd.DataFrame:
        own = _ranking(parts[name], size, sign)
        table = pd.DataFrame({"subgenome": name, "line": lines, **own, "overall_rank": overall})
        return table.take(np.argsort(own["rank"]))

    if not parts:
        return pd.DataFrame(columns=["subgenome", "line", "rank"])
    return pd.concat(cores.spread(ranked, parts), ignore_index=True)


def _correlations(parts: dict[str, np.ndarray]) -> pd.DataFrame:
    """Of the true values, draw by draw, and of the posterior means, which shrinkage inflates."""

    def standard(values: np.ndarray) -> np.ndarray:
        centred = np.vstack([values, values.mean(axis=0)])
        centred -= centred.mean(axis=1, keepdims=True)
        return centred / np.maximum(np.sqrt(np.vecdot(centred, centred))[:, None], 1e-30)

    scores, rows = {name: standard(values) for name, values in parts.items()}, []
    for first, second in combinations(parts, 2):
        each = np.vecdot(scores[first], scores[second]).astype(float)
        rows.append([first, second, *summarise(each[:-1, None])[:, 0], each[-1]])
    return pd.DataFrame(rows, columns=["subgenome1", "subgenome2", *COLUMNS, "of_means"])
