"""Population structure, and what removing it does to the kernels and to the variances."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.assess.cv import METHODS
from bayesgp.assess.result import Result, pooled, require_count, run_details
from bayesgp.data.coding import chunks
from bayesgp.data.dataset import Dataset
from bayesgp.errors import InputError, unknown
from bayesgp.families.choice import GAUSSIAN
from bayesgp.inference.chains import Settings, generator
from bayesgp.inference.estimate import estimate
from bayesgp.inference.samplers import posterior_of
from bayesgp.inference.summary import COLUMNS, stacked, summarise
from bayesgp.io.genotypes import Genotypes
from bayesgp.model.genome import Genome
from bayesgp.model.spec import Spec
from bayesgp.progress import tracked
from bayesgp.solvers.mixed import MixedModel


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Structure(Result):
    """`components` has each one's share of the markers' variance, and `scores` the lines' places.

    For each number `k` of leading components removed: the correlation between the subgenomes'
    kernels, over pairs of lines; the `variances`; and the correlations of REML's estimates.
    `chosen` has the variances for the model's own `pcs`, if those are not the first k.
    """

    kind: ClassVar = "structure"
    headlines: ClassVar = {
        "components": "Share of the markers' variance",
        "kernel_correlations": "Correlation between kernels, with k components removed",
        "variances": "Variances, with k components removed",
        "chosen": "Variances, with the chosen components removed",
    }

    components: pd.DataFrame
    scores: pd.DataFrame
    kernel_correlations: pd.DataFrame
    variances: pd.DataFrame
    estimate_correlations: pd.DataFrame
    chosen: pd.DataFrame

    def shown(self) -> dict[str, pd.DataFrame]:
        shown = super().shown()
        pairs = self.kernel_correlations
        pairs = pairs.assign(term=pairs["term1"] + "," + pairs["term2"])
        wide = {"kernel_correlations": (pairs, "correlation")}
        wide["variances"] = self.variances, "mean" if "mean" in self.variances else "reml"
        for name, (table, value) in wide.items():
            if len(table):
                values = table.pivot_table(value, "k", "term", sort=False)
                shown[self.headlines[name]] = values.rename_axis(columns=None).reset_index()
        return shown


def structure(
    model: MixedModel | Dataset | Genotypes,
    *,
    most_pcs: int = 10,
    method: str = "bayes",
    seed: int = 1,
    ess: int = 200,
    progress: bool = True,
) -> Structure:
    """Principal components, and a model refitted with the first k removed, for k = 0 to `most_pcs`.

    Parameters
    ----------
    model
        A `Model`, whose `squared_pcs` and `uncorrected_epistasis` apply at each k. Given genotypes
        in its place, there are no variances.
    method
        "bayes" for the posterior with REML beside it, or "reml" for that alone.
    seed, ess, progress
        As for `Model.sample`.

    Returns
    -------
    Structure
        The components, the lines' scores, and the kernels' correlations and variances at each k.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    require_count("most_pcs", most_pcs, 1, 100)
    settings, seeds = Settings(ess=ess), generator(seed).integers(2**62, size=most_pcs + 2)
    options: dict[str, Any] = {"most_pcs": most_pcs, "method": method, "ess": ess}
    if isinstance(model, MixedModel):
        model.refuse_edits()
        model = model.for_reml() if method == "reml" else model
        genotypes, spec, notes = model.genome.genotypes, model.spec, model.notes
        details = run_details(model, seed, **options)
    else:
        genotypes, spec = model.genotypes if isinstance(model, Dataset) else model, Spec()
        notes, details = genotypes.notes, {"options": {"most_pcs": most_pcs}}
    genome = Genome(genotypes, replace(spec, pcs=(), squared_pcs=False))
    dosage, coding = genome.genotypes.dosage, genome.coding
    if most_pcs > (room := min(len(dosage) - 2, len(coding.columns) - 1)):
        raise InputError(f"These genotypes allow most_pcs up to {max(room, 0)}, not {most_pcs}.")
    loadings = coding.components(dosage, max(most_pcs, *spec.pcs, 1))
    coding = replace(coding, loadings=loadings[:, :most_pcs])
    scores = coding.scores(dosage)
    total = sum((coding.centred(dosage, part) ** 2).sum() for part in chunks(coding.places))
    shares, names = (scores**2).sum(axis=0) / total, [f"PC{k + 1}" for k in range(most_pcs)]
    if genome.own.derived:  # they have no say in the components, but a place on them
        scores = coding.scores(genome.own.dosage)
    sets = [tuple(range(1, k + 1)) for k in range(most_pcs + 1)]
    sets = [*sets, *([spec.pcs] * (spec.pcs not in sets))] if isinstance(model, MixedModel) else []

    def fit(job: tuple[tuple[int, ...], int]) -> tuple[pd.DataFrame, pd.DataFrame]:
        assert isinstance(model, MixedModel)
        options = replace(spec, pcs=job[0], squared_pcs=spec.squared_pcs and bool(job[0]))
        without = Genome(genotypes, options, loadings, model.extras.terms)
        own = MixedModel.on(without, model.source, options, model.extras)
        return _variances(own, settings if method == "bayes" else None, job[1])

    jobs = cores.stream(fit, zip(sets, seeds, strict=False), ahead=1)
    fits = list(tracked("Removing components", jobs, len(sets), progress))
    variances, correlations = (
        stacked("k", {k: own[place] for k, own in enumerate(fits[: most_pcs + 1])})
        for place in (0, 1)
    )
    return Structure(
        title=f"Structure of {len(dosage):,} lines at {len(coding.columns):,} markers",
        details=details,
        notes=tuple(dict.fromkeys((*notes, *genome.notes))),
        components=pd.DataFrame(
            {"component": names, "share": shares, "cumulative": shares.cumsum()}
        ),
        scores=pd.DataFrame(scores, genome.lines, names).reset_index(names="line"),
        kernel_correlations=_kernel_correlations(genome, coding.loadings, scores),
        variances=variances,
        estimate_correlations=correlations,
        chosen=stacked(
            "pcs", {",".join(map(str, spec.pcs)): own[0] for own in fits[most_pcs + 1 :]}
        ),
    )


def _variances(
    model: MixedModel, settings: Settings | None, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    names = [term.name for term in model.terms]
    table = pd.DataFrame({"term": names, "reml": np.nan, "reml_se": np.nan})
    among = pd.DataFrame(np.nan, names, names)
    if model.spec.family == GAUSSIAN:
        reml = estimate(model)
        table, among = reml.variances().drop(columns="share"), reml.correlations()
    table.insert(1, "kind", [term.kind for term in model.terms])
    if settings:
        chains = posterior_of(model, generator(seed)).variances(settings)
        table[list(COLUMNS)] = summarise(draws := pooled(chains)["variances"]).T
        if model.spec.family != GAUSSIAN:
            among = pd.DataFrame(draws, columns=names).corr()
    pairs = [(a, b, among.loc[a, b]) for a, b in combinations(among, 2)]
    return table, pd.DataFrame(pairs, columns=["term1", "term2", "correlation"])


def _kernel_correlations(genome: Genome, loadings: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
    """Without components Q, V, a set has (W - QV')(W - QV')', which follows from WW' and WV."""
    dosage, coding, rows = genome.genotypes.dosage, genome.coding, []
    labels = genome.genotypes.markers["subgenome"].to_numpy()[coding.columns]
    names, below = sorted(set(labels) - {""}), np.tri(len(dosage), k=-1, dtype=bool)
    grams, through = {}, {}
    for name in names if len(names) > 1 else ():
        grams[name], through[name] = np.zeros(below.shape), np.zeros(scores.shape)
        for part in chunks(np.flatnonzero(labels == name)):
            w = coding.centred(dosage, part)
            grams[name] += w @ w.T
            through[name] += w @ loadings[part]
    for k in range(loadings.shape[1] + 1) if grams else ():
        entries = np.empty((len(names), below.sum()))
        for place, name in enumerate(names):
            q, v = scores[:, :k], loadings[labels == name, :k]
            half = q @ (through[name][:, :k] - q @ (v.T @ v) / 2).T
            entries[place] = (grams[name] - half - half.T)[below]
        among = np.corrcoef(entries)
        rows += [
            (k, names[a], names[b], among[a, b]) for a, b in combinations(range(len(names)), 2)
        ]
    return pd.DataFrame(rows, columns=["k", "term1", "term2", "correlation"])
