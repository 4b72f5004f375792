"""A converged posterior, and the tables that users read from it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.errors import InputError, Note, unknown
from bayesgp.families.choice import GAUSSIAN
from bayesgp.inference.diagnostics import ess_bulk, r_hat
from bayesgp.inference.estimate import Reml
from bayesgp.inference.line_values import (
    performance_draws,
    reliabilities,
    summarise_lines,
    with_performance,
)
from bayesgp.inference.markers import draw_marker_effects
from bayesgp.inference.shares import heritabilities
from bayesgp.inference.summary import line_table, named_table, summarise
from bayesgp.inference.track_record import TrackRecord
from bayesgp.io.records import Records
from bayesgp.model.definition import fitted_records
from bayesgp.model.genome import Genome
from bayesgp.model.inputs import Inputs
from bayesgp.model.layout import PERFORMANCE
from bayesgp.model.trials import with_layout
from bayesgp.results.environments import ByEnvironment
from bayesgp.results.family_draws import FamilyDraws
from bayesgp.results.later_lines import LaterLines
from bayesgp.results.loci import LociTables
from bayesgp.results.sampled import Sampled
from bayesgp.results.trials import WithTrials
from bayesgp.solvers.mixed import MixedModel
from bayesgp.terms.additive import Additive

_WITH_MARKERS = "heritability_with_fixed_markers"


class Fit(WithTrials, Sampled, LaterLines, ByEnvironment, LociTables):
    """The posterior of one model, as `Model.sample` and `bayesgp.load` give it.

    Attributes
    ----------
    idata
        The ArviZ DataTree, from which every table is read. Its posterior holds each free variable
        of `model.pymc` under its own name.
    notes
        All that was set aside or assumed.

    Examples
    --------
    >>> import bayesgp as bgp
    >>> fit = bgp.Model(bgp.simulate(60, 210).dataset(), "grain_yield", "G").sample(ess=100)
    >>> fit.variances()["term"].tolist()
    ['G', 'residual']
    """

    truth: Mapping[str, pd.Series] | None = None
    """Of simulated data: the true `variances` by term and `lines` by name, for the report."""

    def __init__(
        self,
        idata: xr.DataTree,
        inputs: Inputs,
        notes: tuple[Note, ...],
        model: MixedModel | type[MixedModel],
    ) -> None:
        super().__init__(idata, inputs, notes)
        self.trait, self._model = inputs.records.trait, model

    @classmethod
    def from_idata(cls, model: MixedModel, idata: xr.DataTree, pymc: Any = None) -> "Fit":
        """The fit of draws that PyMC made, with all the tables and decisions of any other.

        Parameters
        ----------
        model
            The model whose `to_pymc` was sampled, in either form.
        idata
            What `pm.sample` returned.
        pymc
            The PyMC model as it was sampled. Unless it is `model.pymc` unchanged, whatever would
            refit the model, such as `cv`, is refused.
        """
        from bayesgp.results.imported import imported

        model, tree, notes = imported(model, idata, pymc)
        fit = cls(tree, model.inputs, (*model.notes, *notes), model)
        fit._edited_pymc = pymc
        return fit

    @cached_property
    def model(self) -> MixedModel:
        """The fitted model. A reopened fit rebuilds its kernels on first use."""
        if isinstance(self._model, MixedModel):
            return self._model
        return self._model.on(
            self.genome, self.inputs.records, self.inputs.spec, self.inputs.extras
        )

    @cached_property
    def genome(self) -> Genome:
        """The coded genotypes. Unlike `model`, this needs no kernels."""
        if isinstance(self._model, MixedModel):
            return self._model.genome
        return Genome(self.inputs.genotypes, self.inputs.spec, added=self.inputs.extras.terms)

    @cached_property
    def reml(self) -> Reml | None:
        """The REML check; None if REML did not converge, or the family is not Gaussian."""
        if self.inputs.spec.family != GAUSSIAN or not (found := self._reml_values()):
            return None
        saved, names = self.idata["reml"], self.parameter_draws
        model = self.model.at({name: saved[name].values for name in names})
        return Reml(model, *found, parameter_errors={n: saved[f"{n}_se"].values for n in names})

    @property
    def check(self) -> str:
        """What made the columns `reml` and `reml_se`: REML, or under a family expectation
        propagation (EP)."""
        return "REML" if self.inputs.spec.family == GAUSSIAN else "EP"

    @cached_property
    def track_record(self) -> TrackRecord:
        """Each line's records and trials, and the level that its value deviates from."""
        performance = pd.Series(self.line_draws(PERFORMANCE).mean(0, dtype=float), self.line_names)
        track = TrackRecord.of(self._records, performance, self.inputs.spec)
        if (own := self.family_draws) is None:
            return track
        level = own.scale.trials["level"].mean() if own.family.link == "identity" else np.nan
        return replace(track, level=level)

    @cached_property
    def family_draws(self) -> FamilyDraws | None:
        """What the records depend on, and the way to their scale; None for Gaussian records."""
        if self.inputs.spec.family == GAUSSIAN:
            return None
        return FamilyDraws(self.idata, self._records, self.inputs.spec)

    @cached_property
    def _records(self) -> Records:
        if isinstance(self._model, MixedModel):
            return self._model.records
        inputs = self.inputs
        records = fitted_records(inputs.records, inputs.genotypes, inputs.spec)
        if records.ungenotyped is None or inputs.spec.family == GAUSSIAN:
            return records
        return with_layout(records, self.genome, inputs.spec, inputs.extras)[0]

    @property
    def line_names(self) -> pd.Index:
        """The genotyped lines, in the order of the draws."""
        return self.inputs.genotypes.lines

    @property
    def line_terms(self) -> list[str]:
        """The terms of `lines` and `line_draws`: those in `idata`, and `performance`."""
        return [*self.labels("line_term"), PERFORMANCE]

    @property
    def marker_terms(self) -> dict[str, Additive]:
        """The additive terms that are built from markers, by name."""
        terms = (*self.genome.terms, *self.genome.beyond_preset(self.inputs.extras.terms))
        return {term.name: term for term in terms if isinstance(term, Additive)}

    @property
    def parameter_draws(self) -> dict[str, np.ndarray]:
        """The draws of the terms' own parameters, by name."""
        return {name: self.draws(name) for name in self._info.get("term_parameters", ())}

    def labels(self, dimension: str) -> list[str]:
        """The names along `term`, `line_term`, `effect`, `environment` or `marker`."""
        return self.idata["posterior"][dimension].values.tolist()

    def line_draws(self, term: str = "total", values: np.ndarray | None = None) -> np.ndarray:
        """Draws × lines of one `term` among `line_terms`: for the fit's lines, or among the
        `values` that `predict_draws` gave."""
        values = self.draws("line_value") if values is None else values
        if term == PERFORMANCE:
            return performance_draws(values, self.idata["constant_data"]["sums"].values)
        return values[:, self._place(term)]

    def variances(self) -> pd.DataFrame:
        """Each σ² with its share, diagnostics and `check` estimate. `disagrees` marks one
        more than two posterior standard deviations from the posterior mean."""
        return self._variances.copy()

    @cached_property
    def _variances(self) -> pd.DataFrame:
        chains = self.idata["posterior"]["variance"].values
        table = named_table("term", self.labels("term"), summarise(self.draws("variance")))
        table["share"] = self.draws("share").mean(axis=0)
        free = np.ptp(chains, axis=(0, 1)) > 0
        table.loc[free, "ess"] = ess_bulk(chains[:, :, free])
        table.loc[free, "r_hat"] = r_hat(chains[:, :, free])
        table["reml"] = table["reml_se"] = np.nan
        if "reml" in self.idata:
            table["reml"] = self.idata["reml"]["estimate"].values
            table["reml_se"] = np.sqrt(np.diag(self.idata["reml"]["covariance"].values))
        return table.assign(disagrees=free & (abs(table["reml"] - table["mean"]) > 2 * table["sd"]))

    def shares(self) -> pd.DataFrame:
        """Each term's share of the total variance."""
        return named_table("term", self.labels("term"), summarise(self.draws("share")))

    def heritability(self) -> pd.DataFrame:
        """The genetic share of one record's variance and, where they apply, the same with the
        fixed markers counted, its additive part, and the epistatic share of the genetic part.
        These are on any link scale, and `heritability_observed` on that of the records."""
        found = heritabilities(self.terms, self.draws("share"))
        if self.has_trials:  # they have the definition of `blues`
            found = {name: self.draws(name) for name in found}
        if _WITH_MARKERS in self.idata["posterior"]:
            with_markers = {_WITH_MARKERS: self.draws(_WITH_MARKERS)}
            found = {"heritability": found["heritability"]} | with_markers | found
        found |= self.family_draws.heritability if self.family_draws else {}
        summary = np.hstack([summarise(draws[:, None]) for draws in found.values()])
        return named_table("quantity", list(found), summary)

    def fixed_effects(self) -> pd.DataFrame:
        """A marker's effect is per copy of its counted allele."""
        return named_table("effect", self.labels("effect"), summarise(self.draws("fixed_effect")))

    def lines(self, term: str | None = None) -> pd.DataFrame:
        """`line, term, mean, sd, lower, upper, reliability, phenotyped, rank, records, trials,
        trait_scale`, for one `term` or all.

        `mean` is a deviation from the phenotyped lines' mean. `trait_scale` adds the level of an
        average line in an average trial.
        `performance` is `total` plus the line's own part, which markers miss, if the model has one.
        """
        if term is None:
            return self._lines.copy()
        return self._lines[self._place(term) :: len(self.line_terms)].reset_index(drop=True)

    def marker_draws(self, term: str, most: int | None = None) -> tuple[pd.Index, np.ndarray]:
        """An additive term's markers, and draws × markers of their effects. With `most`, they
        belong to the draws `[::ceil(draws / most)]`."""
        step = -(-len(self.draws("variance")) // most) if most else 1
        if term == "marker" and "marker_effect" in self.idata["posterior"]:
            return pd.Index(self.labels("marker")), self.draws("marker_effect")[::step]
        if term not in self.marker_terms:
            raise unknown("additive marker term", term, self.marker_terms)
        variances = self._polygenic[::step, self.labels("term").index(term)]
        rng = np.random.default_rng([self.seed, 1, self._place(term)])
        values = self._raw(term)[::step]
        own = self.marker_terms[term]
        names, effects = draw_marker_effects(self.genome, own, values, variances, rng)
        return names, self._with_loci(term, effects, step)

    def marker_effects(self) -> pd.DataFrame:
        """Each marker's additive effect, per copy of its counted allele."""
        stored = "marker_effect" in self.idata["posterior"]
        tables = []
        for term in ["marker"] if stored else self.marker_terms:
            names, effects = self.marker_draws(term)
            alleles = self.inputs.genotypes.markers.loc[names, "counted_allele"].to_numpy()
            table = named_table("marker", names, summarise(effects))
            tables.append(table.assign(term=term, counted_allele=alleles))
        if not tables:
            raise InputError("This model has no marker term, so it has no marker effects.")
        return pd.concat(tables, ignore_index=True)

    def discounted(self) -> pd.DataFrame:
        """`row, line, environment, value, fitted, weight` of the records that `student_t` weighs at
        under 0.3 of a usual one."""
        return self._require_family("discounted records").discounted()

    def posterior_predictive(self, seed: int | None = None) -> xr.DataArray:
        """Chains × draws × records, on the trait's scale: the records of `model.y` as they might
        be on new plots of the same lines in the same trials. `seed` defaults to the fit's."""
        from bayesgp.results.for_arviz import replicated_records

        rng = np.random.default_rng([self.seed if seed is None else seed, 5])
        return replicated_records(self.model, self.idata, self._edited_pymc, rng)

    def save(
        self,
        folder: str | Path,
        report: bool = True,
        tables: Mapping[str, pd.DataFrame] | None = None,
    ) -> None:
        """Write the fit to `folder`, for `bayesgp.load`, with any `report`. Its tables and any
        further `tables` go beside it as CSV."""
        check = self.check.lower()
        every = {
            "variances": self.variances().rename(columns=lambda name: name.replace("reml", check)),
            "heritability": self.heritability(),
            "lines": self._lines,
            "fixed_effects": self.fixed_effects(),
            **self._loci_tables(),
            **(self.trial_tables.tables if self.trial_tables else {}),
            **(tables or {}),
        }
        if "marker_effect" in self.idata["posterior"]:
            every["marker_effects"] = self.marker_effects()
        every |= self._environment_tables()
        if self.family_draws:
            every |= self.family_draws.tables(self.line_names, self.line_draws(PERFORMANCE))
        self._write(folder, "fit", every, report)

    def __repr__(self) -> str:
        table = self.variances().to_string(index=False, float_format="{:.4g}".format)
        return f"Posterior, {self.options['model']} model of {self.trait}\n{table}"

    @cached_property
    def _lines(self) -> pd.DataFrame:
        known = self.idata["constant_data"]
        prior, phenotyped = known["prior_variance"].values, known["phenotyped"].values
        table = self._table(self.line_names, self.draws("line_value"), prior, phenotyped)
        return self.track_record.beside(table)

    def _table(
        self, lines: pd.Index, values: np.ndarray, prior: np.ndarray, phenotyped: np.ndarray
    ) -> pd.DataFrame:
        """That of some `lines`, from draws of their `values`, and each random term's `prior`."""
        sums = self.idata["constant_data"]["sums"].values
        summary = summarise_lines(values, sums)
        errors = summary[1] ** 2
        # Doubt about a subgenome's share moves its extreme lines most, and is no error of theirs.
        for term in self.marker_terms if len(self.marker_terms) > 1 else ():
            share = self.draws("share")[:, self.labels("term").index(term)]
            share, place = share - share.mean(), self._place(term)
            explained = (share @ values[:, place]) ** 2 / max(share @ share, 1e-30)
            errors[place] -= explained / (len(share) - 1)
        reliability = reliabilities(with_performance(sums), prior, summary[0], errors)
        more = {"reliability": reliability, "phenotyped": phenotyped}
        if (own := self.family_draws) and own.family.link != "identity":
            wholes = [self.line_draws(term, values) for term in self.line_terms[-3:]]
            more |= own.line_columns(len(self.line_terms), wholes)
        return line_table(lines, self.line_terms, summary, **more)

    def _require_family(self, what: str) -> FamilyDraws:
        if self.family_draws is None:
            raise InputError(f"A Gaussian fit has no {what}. Fit with another --family.")
        return self.family_draws

    def _place(self, term: str) -> int:
        if term not in (terms := self.line_terms):
            raise unknown("term", term, terms)
        return terms.index(term)

    def _raw(self, term: str) -> np.ndarray:
        """A random term as it was drawn: not centred, and without its large loci or the noise
        for missing calls."""
        place = self._place(term)
        raw = self.line_draws(term) + self.draws("offset", "latent")[:, [place]]
        if "uncalled" in self.idata["latent"]:
            raw -= self.draws("uncalled", "latent")[:, place]
        return self._without_loci(term, raw)
