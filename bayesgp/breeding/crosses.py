"""Ranking pairs of parents by usefulness: the progeny's mean plus i times their SD.

Usefulness is averaged over the posterior, so it needs E[SD], which takes a pass over the draws for
each pair. The root of E[variance] is known for all pairs at once and is never smaller (Jensen).
So pairs are evaluated in the order of that bound, until none that is left could be better.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesgp.assess.result import Result
from bayesgp.breeding.culling import Culling, SingleTraits, beside
from bayesgp.breeding.goal import Goal
from bayesgp.breeding.linkage import Linkage, read_linkage
from bayesgp.breeding.marker_values import MarkerValues
from bayesgp.breeding.pair_search import allowed_pairs, choose
from bayesgp.breeding.progeny import PROGENY, Progeny
from bayesgp.breeding.targets import Environments
from bayesgp.breeding.weighing import Fits
from bayesgp.data.coding import marker_moments
from bayesgp.data.imputation import impute
from bayesgp.errors import InputError, Note, some, unknown
from bayesgp.inference.summary import named_table, summarise
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.tables import Source
from bayesgp.io.weights import Weights, direction
from bayesgp.limits import require_memory

MOST_CROSSES = 10_000
_DRAWS = 500  # of the marker effects, which leaves an error of about 1% in an SD


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Crosses(Result):
    """`table` holds the best of the `pairs` allowed, and `complementarity` a row for each of them
    and each subgenome. `parents` ranks every line that could have been one. `intensity` is the i of
    usefulness, and `criterion` says it in words. With several traits, `table` has each one's
    midparent value, and `gains` how far the crosses' mean lies from that of all the parents."""

    kind: ClassVar = "crosses"
    files: ClassVar = {"table": "crosses"}

    criterion: str
    intensity: float
    pairs: int
    table: pd.DataFrame
    complementarity: pd.DataFrame
    parents: pd.DataFrame
    gains: pd.DataFrame
    all_pairs: pd.DataFrame | None

    def shown(self) -> dict[str, pd.DataFrame]:
        """The first crosses, by title."""
        best = self.table.head(10).drop(columns=["rank", "trials1", "trials2"])
        shown = {"Best crosses, with central 95% intervals of usefulness": best}
        if subgenomes := len(self.complementarity) // len(self.table):
            shown["The first three by subgenome"] = self.complementarity.head(3 * subgenomes)
        return shown


def crosses(
    fit: Fits,
    *,
    count: int = 100,
    top: float = 0.1,
    progeny: str = "dh",
    parents: Source | Sequence[str] | None = None,
    max_relatedness: float | None = None,
    max_uses: int | None = None,
    trait_weights: Weights | None = None,
    environments: Environments | None = None,
    cull: Culling | None = None,
    lower_is_better: bool = False,
    map_unit: str | None = None,
    cm_per_mb: float | None = None,
    all_pairs: bool = False,
    genotypes: Source | Genotypes | None = None,
    **reading: Any,
) -> Crosses:
    """The `count` crosses whose `top` share of inbred progeny has the best expected value.

    Parameters
    ----------
    fit
        A fit or its folder, or a list of them, one for each trait.
    progeny
        "dh" for doubled haploids, or "ril" for lines inbred by selfing.
    parents
        Cross only these lines: a list, or a file of names.
    max_relatedness
        The highest correlation of two parents' centred dosages: 0 is the population's average,
        about 0.5 full sibs, and 1 identical lines.
    max_uses
        How many crosses a parent may be in. They are filled best first.
    trait_weights, environments, cull, lower_is_better
        As for `select`. Culling limits apply to the mean of a cross's parents.
    map_unit, cm_per_mb
        cM, M, bp or Mb, and the recombination rate of a physical map. By default the unit is read
        from the positions, and the rate makes a typical chromosome 150 cM long.
    all_pairs
        Also give every allowed pair's mean, and the root of its expected variance.
    genotypes, **reading
        Lines genotyped after the fit, as `Fit.predict` takes them. They are then the parents,
        unless others are listed.

    Returns
    -------
    Crosses
        The best crosses in `table`, and how their parents differ in each subgenome.

    Examples
    --------
    >>> import bayesgp as bgp
    >>> fit = bgp.Model(bgp.simulate(40, 210).dataset(), "grain_yield", "G").sample(ess=50)
    >>> plan = bgp.crosses(fit, count=3)
    >>> plan.pairs, len(plan.table)
    (780, 3)
    """
    options: dict[str, Any] = {"count": count, "top": top, "progeny": progeny}
    options |= {"max_relatedness": max_relatedness, "max_uses": max_uses}
    _check(**options)
    goal = Goal(fit, trait_weights, genotypes, environments, **reading)
    sign = direction(lower_is_better, goal.weights)
    places = goal.places(parents, "parents")
    require_memory(
        (48 + 60 * all_pairs) * len(places) ** 2 + 20 * len(places) * len(goal.genotypes.markers),
        f"searching all pairs of {len(places):,} parents",
        "List fewer with --parents, such as the best lines of `select`.",
    )
    markers = MarkerValues(goal)
    linkage = read_linkage(goal.genotypes.markers, markers.in_use, map_unit, cm_per_mb)
    family = _progeny(goal, markers, places, linkage, progeny)
    intensity = NormalDist().pdf(NormalDist().inv_cdf(top)) / top
    values = goal.line_means("additive")[places]
    first, second, related = allowed_pairs(family.centred, max_relatedness)
    traits = SingleTraits(goal, "additive", cull)
    if traits.limits:
        kept = traits.kept("crosses", places[first], places[second])
        first, second, related = first[kept], second[kept], related[kept]
    mean = (values[first] + values[second]) / 2
    rms_sd = np.sqrt(family.mean_variances()[first, second])
    variances_of: dict[int, np.ndarray] = {}

    def usefulness(pair: int) -> float:
        variances_of[pair] = family.variances(first[pair], second[pair])
        return sign * mean[pair] + intensity * _sd(variances_of[pair].sum(axis=0)).mean()

    bound = sign * mean + intensity * rms_sd
    chosen = choose(bound, usefulness, first, second, count, max_uses or count)
    one, two = places[first[chosen]], places[second[chosen]]
    swap = sign * values[first[chosen]] < sign * values[second[chosen]]
    one, two = np.where(swap, two, one), np.where(swap, one, two)
    variances = np.stack([variances_of[pair] for pair in chosen], axis=-1)  # sets × draws × crosses
    sd, additive = _sd(variances.sum(axis=0)), goal.line_draws("additive")[:_DRAWS]
    useful = summarise((additive[:, one] + additive[:, two]) / 2 + sign * intensity * sd)
    table = pd.DataFrame({"parent1": goal.lines[one], "parent2": goal.lines[two]}).assign(
        mean=mean[chosen],
        sd=sd.mean(axis=0),
        usefulness=mean[chosen] + sign * intensity * sd.mean(axis=0),
        lower=useful[2],
        upper=useful[3],
        relatedness=related[chosen].astype(float),
    )
    by_subgenome = _complementarity(markers, table, one, two, variances[1:], sign)
    track = goal.track_record
    table = table.assign(rank=np.arange(len(table)) + 1, **track.on_scale(table["usefulness"]))
    for side in "12":
        for name, counts in track.of_lines(table[f"parent{side}"]).items():
            table[name + side] = counts
    table = beside(table, traits.values(one, two))
    notes = [*goal.notes, *linkage.notes]
    if other := goal.other_terms:
        message = f"The progeny's spread comes from additive marker effects, without {some(other)}"
        notes.append(Note("assumed", message))
    if len(chosen) < count:
        notes.append(Note("limits", f"Only {len(chosen):,} crosses fit these parents and limits"))
    names, every = goal.lines[places], None
    if all_pairs:
        columns = names[first], names[second], mean, rms_sd, related
        labels = "parent1", "parent2", "mean", "rms_sd", "relatedness"
        every = pd.DataFrame(dict(zip(labels, columns, strict=True)))
    kind = "doubled haploids" if progeny == "dh" else "selfed lines"
    end = "lowest" if lower_is_better else "highest"
    criterion = f"additive value of {goal.name} in the {end} {100 * top:g}% of {kind}"
    options |= {
        "parents": len(places),
        "map_unit": linkage.map_unit,
        "cm_per_mb": linkage.cm_per_mb,
    }
    options["cull"] = [*map(str, traits.limits)]
    return Crosses(
        title=f"Searched {len(first):,} pairs for the {criterion}\n"
        f"Usefulness is mean {'-' if lower_is_better else '+'} {intensity:.3f} × sd",
        details=goal.details(criterion, options | {"lower_is_better": lower_is_better}),
        criterion=criterion,
        notes=tuple(notes),
        intensity=intensity,
        pairs=len(first),
        table=table,
        complementarity=by_subgenome,
        parents=_parents(goal, places, sign, np.append(one, two)),
        gains=traits.gains(np.append(one, two), places),
        all_pairs=every,
    )


def _parents(goal: Goal, places: np.ndarray, sign: int, used: np.ndarray) -> pd.DataFrame:
    """The lines at `places` by their additive value, with how many listed crosses each is in."""
    lines, track = goal.lines[places], goal.track_record
    table = named_table("line", lines, summarise(goal.line_draws("additive")[:, places]))
    table = table.assign(
        rank=(-sign * table["mean"]).rank(method="first").astype(int),
        **track.of_lines(lines),
        **track.on_scale(table["mean"]),
        crosses=np.bincount(used, minlength=len(goal.lines))[places],
    )
    if observed := goal.observed("additive"):
        table["trait_scale"] = observed[0].expected(observed[1][:, places]).mean(axis=0)
    return table.sort_values("rank", ignore_index=True)


def _progeny(
    goal: Goal, markers: MarkerValues, parents: np.ndarray, linkage: Linkage, kind: str
) -> Progeny:
    used, genotypes = markers.in_use, goal.genotypes
    # The effects belong to mean-imputed scores, whose variance is the call rate times the true one.
    lines, dosage = goal.coded[goal.fits[0][0]], impute(genotypes).dosage
    called = ~np.isnan(lines.dosage).compress(used, axis=1)
    rates = called[goal.phenotyped].mean(axis=0, dtype=np.float32)
    if lines.derived:
        dosage[lines.derived.rows] = lines.derived.as_parents(lines.dosage)
    return Progeny(
        dosage=dosage[parents].compress(used, axis=1),
        means=marker_moments(genotypes.dosage)[0][used],
        effects=markers.effects[:_DRAWS].compress(used, axis=1) * np.sqrt(rates),
        linkage=linkage,
        sets=pd.Index(markers.subgenomes).get_indexer(genotypes.markers["subgenome"][used]) + 1,
        progeny=kind,
        called=called[parents],
    )


def _sd(variances: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(variances, 0), dtype=float)


def _complementarity(
    markers: MarkerValues,
    table: pd.DataFrame,
    one: np.ndarray,
    two: np.ndarray,
    variances: np.ndarray,
    sign: int,
) -> pd.DataFrame:
    """Each subgenome's part in each cross. `table` gains `complementarity`: how far a line with the
    better parent's copy of every subgenome would beat the better parent."""
    parents = table[["parent1", "parent2"]]
    columns = [*parents, "subgenome", "value1", "value2", "p_first", "sd"]
    if not markers.subgenomes:
        return pd.DataFrame(columns=columns)
    draws = markers.by_subgenome.values()
    lead = sign * np.array([own[:, one] - own[:, two] for own in draws])
    gain = np.minimum(np.maximum(lead, 0).sum(axis=0), np.maximum(-lead, 0).sum(axis=0))
    table["complementarity"] = gain.mean(axis=0, dtype=float)
    means = np.array([own.mean(axis=0, dtype=float) for own in draws])
    rows = [
        parents.assign(
            subgenome=name,
            value1=means[place, one],
            value2=means[place, two],
            p_first=(lead[place] > 0).mean(axis=0),
            sd=_sd(variances[place]).mean(axis=0),
        )
        for place, name in enumerate(markers.subgenomes)
    ]
    return pd.concat(rows).sort_index(kind="stable", ignore_index=True)


def _check(
    count: int, top: float, progeny: str, max_relatedness: float | None, max_uses: int | None
) -> None:
    if progeny not in PROGENY:
        raise unknown("kind of progeny", progeny, PROGENY)
    if not 1 <= count <= MOST_CROSSES:
        raise InputError(
            f"count must lie between 1 and {MOST_CROSSES:,}, not {count}. "
            "For every pair, ask for all_pairs."
        )
    if not 0 < top < 1:
        raise InputError(f"top is the share of progeny kept, between 0 and 1; not {top:g}.")
    if max_relatedness is not None and not -1 <= max_relatedness <= 1:
        raise InputError(f"max_relatedness lies between -1 and 1, not {max_relatedness:g}.")
    if max_uses is not None and max_uses < 1:
        raise InputError(f"max_uses must be 1 or more, not {max_uses}.")
