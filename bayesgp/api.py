"""The public `Model`, which joins a specification to the solvers, and `load`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesgp.data.dataset import Dataset, checksums
from bayesgp.errors import InputError, Note, unknown
from bayesgp.families.advice import better_family
from bayesgp.families.choice import GAUSSIAN, records_and_family
from bayesgp.families.family import Family
from bayesgp.folders import read_run
from bayesgp.inference.estimate import Reml, estimate
from bayesgp.inference.trials.mode import loglik_near_mode
from bayesgp.io.environment_covariates import read_environment_covariates
from bayesgp.io.matrices import among, read_matrix
from bayesgp.io.partitions import Partition, with_partition
from bayesgp.io.records import Records
from bayesgp.io.tables import Source
from bayesgp.model.definition import on_link_scale
from bayesgp.model.inputs import Extras, Inputs, PriorChoice, checked_terms
from bayesgp.model.spec import Spec
from bayesgp.results.sampled import Sampling
from bayesgp.solvers.mixed import MixedModel
from bayesgp.terms.matrix import Matrix
from bayesgp.terms.term import Term

if TYPE_CHECKING:  # REML and `cv` do without these, which are slow to import
    import xarray as xr

    from bayesgp.results.fit import Fit


class Model(MixedModel, Sampling["Fit"]):
    """A genomic model of one trait: fixed effects, a list of terms, and a prior.

    Parameters
    ----------
    data, trait
        The genotypes and phenotypes, and the trait to fit.
    model
        G, ABD, GxG, ABDxABD, kin, RRBLUP or adaptive; "none" leaves only your own terms. The
        default is ABD where the map has two or more subgenomes, else G; with factors among
        environments, kin.
    environment
        Fit only this environment, or these.
    terms
        Terms from `bayesgp.terms` to add to those of `model`; built-in ones may be named.
    pedigree
        As for `Dataset`, which needs it itself if no phenotyped line is genotyped.
    prior
        "default", "bglr", a dict of PyMC distributions that replace parts of the default, or a
        function of (terms, prior_scale) that returns each term's variance.
    kernels, epistatic_kernels
        Your own covariance matrices by name, with line names on both axes.
    error_covariance
        The known error covariance of line means. It comes with the result of `blues` unless
        `ignore_error_covariance` is set.
    partition
        Give an additive variance to each "chromosome", homoeologous "group", label in a column of
        the map, or set in a mapping or file of marker and set.
    family
        The records' likelihood: gaussian, student_t, ordinal, binary, binomial, negative_binomial,
        censored, or a subclass of `families.Family`. The default is binary for a trait of two
        values, except in `reml`; else gaussian.
    environment_covariates
        A table with a row for each environment, tested or not. Lines get responses to its columns,
        through `marker_by_environment="factors"`, which it implies.
    **options
        pcs, squared_pcs, uncorrected_epistasis, fixed_markers, mapped_only, three_way,
        interactions, marker_by_environment, covariates, factors, weights, line_by_environment,
        line_effect, pool_replicates, residual_by_environment, spatial, prior_scale, keep_zeros,
        keep_outliers, keep_constant, classes, out_of, exposure, lower_limit and upper_limit, as
        `bayesgp fit --help` describes them. Under a family, `trial_scales=False` gives all trials
        one scale and one residual, and keeps their layout.

    Examples
    --------
    >>> import bayesgp as bgp
    >>> from bayesgp.terms import Additive
    >>> data = bgp.simulate(60, 210).dataset()
    >>> model = bgp.Model(data, "grain_yield", "ABD", terms=[Additive("A") * Additive("D")])
    >>> [term.name for term in model.terms]
    ['A', 'B', 'D', 'AxD', 'residual']
    """

    def __init__(
        self,
        data: Dataset,
        trait: str,
        model: str | None = None,
        environment: str | Sequence[str] | None = None,
        *,
        terms: Sequence[Term | str] | str | None = (),
        pedigree: Source | None = None,
        prior: PriorChoice = "default",
        kernels: Mapping[str, Source] | None = None,
        epistatic_kernels: Mapping[str, Source] | None = None,
        error_covariance: Source | None = None,
        ignore_error_covariance: bool = False,
        partition: Partition | None = None,
        environment_covariates: Source | None = None,
        family: str | Family | type[Family] | None = None,
        **options: Any,
    ) -> None:
        data = data.with_pedigree(pedigree)
        genotypes, notes = data.genotypes, data.notes
        files = {
            "error_covariance": error_covariance,
            "environment_covariates": environment_covariates,
            **(kernels or {}),
            **(epistatic_kernels or {}),
        }
        if partition is not None and (not isinstance(partition, str) or Path(partition).is_file()):
            genotypes, more = with_partition(genotypes, partition)
            files["partition"], partition, notes = partition, "partition", (*notes, *more)
        if environment_covariates is not None and not options.get("marker_by_environment"):
            options["marker_by_environment"] = "factors"
        options |= family.stated if isinstance(family, Family) else {}
        spec = Spec.of(model=model, partition=partition, family=family, **options)
        named = None if family is None else spec.family
        records, found, more = records_and_family(data, trait, environment, named, vars(spec))
        spec, notes, lines = spec.changed(**found), (*notes, *more), genotypes.lines.sort_values()
        added = [
            Matrix(name, among(read_matrix(source), lines, name), additive)
            for additive, given in ((True, kernels), (False, epistatic_kernels))
            for name, source in (given or {}).items()
        ]
        own = (*added, *checked_terms(terms))
        errors = (
            data.error_covariance if error_covariance is None else read_matrix(error_covariance)
        )
        provenance = {
            "inputs": data.checksums | checksums(**files),
            "reading": data.options,
            "environment": environment,
        }
        extras = Extras(prior, own, None if ignore_error_covariance else errors, provenance, notes)
        if environment_covariates is not None:
            known = sorted(set(records.table["environment"]))
            table, more = read_environment_covariates(environment_covariates, known)
            extras = replace(extras, environment_covariates=table, notes=(*notes, *more))
        self._build(Inputs(genotypes, records, spec, extras))
        _ = self.prior  # a faulty prior is refused now
        if self.family.residual and spec.prior_scale and prior == "default":
            raise InputError(
                f"The family {spec.family} fixes the scale, so its prior has no total variance. "
                "Leave out prior_scale, or use --family gaussian."
            )
        if family is None and spec.family == GAUSSIAN and extras.error_covariance is None:
            advice = better_family(self.records, self.residuals, spec.factor_analytic)
            self.extras = replace(self.extras, notes=(*advice, *self.extras.notes))

    def _build(self, inputs: Inputs) -> None:
        """The fixed marker "top" stands for the most significant one in these records."""
        names = inputs.spec.fixed_markers
        if "top" in names and "top" not in inputs.genotypes.markers.index:
            from bayesgp.inference.association import top_marker

            spec = replace(
                inputs.spec, fixed_markers=tuple(name for name in names if name != "top")
            )
            records, errors = inputs.records, inputs.extras.error_covariance
            if spec.family != GAUSSIAN:  # the search is Gaussian, on the link scale
                records = on_link_scale(records, inputs.genotypes, spec)
            found, note = top_marker(
                inputs.genotypes, records, spec.changed(family=GAUSSIAN), errors
            )
            inputs = replace(
                inputs,
                spec=replace(spec, fixed_markers=(*spec.fixed_markers, *filter(None, [found]))),
                extras=replace(inputs.extras, notes=(*inputs.extras.notes, note)),
            )
        super()._build(inputs)

    @property
    def top_search(self) -> tuple[tuple[str, ...], tuple[Note, ...]] | None:
        """The fixed markers and the notes as they were given, if the records chose a "top" marker.
        The search's own note tells, since a saved fit keeps it."""
        notes = self.extras.notes
        if not notes or notes[-1].topic != "top marker":
            return None
        named = [name for name in self.spec.fixed_markers if name not in notes[-1].items]
        return (*named, "top"), notes[:-1]

    def with_records(self, records: Records) -> Self:
        """The same model on other records, which alone decide any "top" marker too."""
        if self.top_search is None:
            return super().with_records(records)
        return self._again(records)

    def with_options(self, **changes: Any) -> Self:
        """The same data under other options, as for `BaseModel`. Any "top" marker is found anew."""
        if "fixed_markers" in changes:
            return self._again(self.source, **changes)
        return super().with_options(**changes)

    def _again(self, records: Records, **changes: Any) -> Self:
        names, notes = self.top_search or (self.spec.fixed_markers, self.extras.notes)
        spec = self.spec.changed(**{"fixed_markers": names} | changes)
        return self.of(
            Inputs(self.genome.genotypes, records, spec, replace(self.extras, notes=notes))
        )

    def reml(self) -> Reml:
        """The maximum of the restricted likelihood, with BLUPs."""
        return estimate(self.for_reml())

    def log_likelihood(self, variances: np.ndarray, **values: Any) -> float:
        """The restricted log-likelihood at each term's σ², in the trait's units and the order of
        `terms`, and at the `values` of any parameters. Trials differ as REML finds them to."""
        if self.trials and values.keys() == self.layout.values.keys():
            return loglik_near_mode(self, np.asarray(variances, float), values)
        return super().log_likelihood(variances, **values)

    def _fit(self, idata: "xr.DataTree") -> "Fit":
        from bayesgp.results.fit import Fit

        fit = Fit(idata, self.inputs, self.notes, self)
        fit.notes += fit.family_draws.notes() if fit.family_draws else ()
        if caution := fit.sampling.get("caution"):
            fit.notes += (Note("convergence", caution),)
        return fit


def load(folder: str | Path, terms: Sequence[Term] = ()) -> Any:
    """The `Fit` that was saved in `folder`, or the `MultiTraitFit` that `correlations` wrote.

    A saved fit keeps no code. To predict from `terms` that were made of yours, give them again.
    """
    from bayesgp.multitrait import MultiTraitModel
    from bayesgp.results.fit import Fit
    from bayesgp.results.joint_fit import MultiTraitFit
    from bayesgp.results.storage import read_fit, read_notes

    run = read_run(folder)
    if run["kind"] not in ("fit", "correlations"):
        raise InputError(
            f"{folder} holds a {run['kind']!r} result. Give a folder that `fit` wrote."
        )
    idata, inputs = read_fit(Path(folder), run)
    if terms:
        saved = {term.name: term for term in inputs.extras.terms}
        for term in terms:
            if term.name not in saved:
                raise unknown("term", term.name, saved)
            saved[term.name] = term
        inputs = replace(inputs, extras=replace(inputs.extras, terms=tuple(saved.values())))
    if run["kind"] == "correlations":
        return MultiTraitFit(idata, MultiTraitModel.of(inputs))
    return Fit(idata, inputs, read_notes(run.get("notes", ())), Model)
