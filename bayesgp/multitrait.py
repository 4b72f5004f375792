"""The public `MultiTraitModel`, and `correlations`, which builds and samples one."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr

from bayesgp.data.dataset import Dataset, checksums
from bayesgp.data.traits import environment_records, trait_records, without_genotypes
from bayesgp.errors import InputError, unknown
from bayesgp.inference.traits.estimate import MultiTraitReml, estimate_joint
from bayesgp.inference.trials.mode import trial_mode
from bayesgp.io.names import find_name, split_names
from bayesgp.io.phenotypes import Phenotypes, read_phenotypes
from bayesgp.io.tables import Source
from bayesgp.model.inputs import Extras, Inputs, PriorChoice, checked_terms
from bayesgp.model.spec import Spec
from bayesgp.model.traits.trials import Estimate
from bayesgp.results.index_fit import put_heritabilities
from bayesgp.results.joint_fit import HELD, MultiTraitFit
from bayesgp.results.sampled import Sampling
from bayesgp.solvers.mixed import MixedModel
from bayesgp.solvers.traits.joint import JointModel
from bayesgp.terms.term import Term

RELATIONSHIPS = ("markers", "independent")
COVARIANCES = ("auto", "unstructured", "factors")


class MultiTraitModel(JointModel, Sampling[MultiTraitFit]):
    """Several traits, or one trait in several environments, with their correlations.

    Parameters
    ----------
    data
        A `Dataset`; for independent lines, phenotypes alone will do.
    traits
        Two to thirty traits; or one, with `environments`.
    model
        G, or any other model of `Model`: each of its kernels gets a covariance matrix.
    environment
        Use only the records of this environment, or these.
    environments
        Treat these environments, or "all", as the traits.
    relationship
        "markers", or "independent" for unrelated lines.
    covariance
        "unstructured", or "factors" for matrices from a few factors and a specific variance for
        each trait. "auto" takes factors for many traits or large trials, unless `lkj` or a `prior`
        is given.
    lkj
        The shape of the correlations' prior: 1 is uniform over matrices, and more favours zero.
    terms
        Terms from `bayesgp.terms` to add to those of `model`. Each needs a fixed kernel among
        lines, and gets a covariance matrix.
    pedigree
        As for `Model`.
    prior
        "default", or a dict or function as for `Model`. It applies to each trait's variances, in
        that trait's units.
    **options
        pcs, fixed_markers, mapped_only, covariates, factors, line_effect, pool_replicates, spatial,
        keep_zeros, keep_outliers and keep_constant, as for `Model`. With
        `residual_by_environment=False`, all trials are alike and have no layout.

    Examples
    --------
    >>> import bayesgp as bgp
    >>> data = bgp.simulate(60, 210, traits=["yield", "protein"]).dataset()
    >>> model = bgp.MultiTraitModel(data, ["yield", "protein"])
    >>> model.reml().correlations()[["trait1", "trait2"]].values.tolist()
    [['yield', 'protein']]
    """

    _saved: dict[str, Estimate] | None = None

    def __init__(
        self,
        data: Dataset | Phenotypes | Source,
        traits: str | Sequence[str],
        model: str | None = None,
        environment: str | Sequence[str] | None = None,
        *,
        environments: str | Sequence[str] | None = None,
        relationship: str = "markers",
        covariance: str = "auto",
        lkj: float = 1.0,
        terms: Sequence[Term] = (),
        pedigree: Source | None = None,
        prior: PriorChoice = "default",
        **options: Any,
    ) -> None:
        if relationship not in RELATIONSHIPS:
            raise unknown("relationship", relationship, RELATIONSHIPS)
        if covariance not in COVARIANCES:
            raise unknown("covariance", covariance, COVARIANCES)
        if not 0.5 <= lkj <= 1000:
            raise InputError(f"lkj must lie between 0.5 and 1,000, not {lkj:g}.")
        independent = relationship == "independent"
        if independent and model:
            raise InputError(f"Independent lines have no marker model. Leave out model {model}.")
        if independent and pedigree is not None:
            raise InputError("Independent lines have no relatives. Leave out the pedigree.")
        files = {}
        if not isinstance(data, Dataset):
            if not independent:
                raise InputError("Give --genotypes, or use --relationship independent.")
            phenotypes = read_phenotypes(data)
            paths = [file.label for file in phenotypes.files if Path(file.label).is_file()]
            files = checksums(phenotypes=paths)
            data = Dataset(without_genotypes(phenotypes), phenotypes)
        data = data.with_pedigree(pedigree)
        whole = isinstance(traits, str) and find_name(traits, data.traits)  # a name with a comma
        names = [str(traits)] if whole else split_names(traits)
        if environments and (len(names) != 1 or environment):
            raise InputError(
                "With environments as the traits, name one trait and no other --environment."
            )
        if environments:
            records = environment_records(data, names[0], environments)
        else:
            records = trait_records(data, names, environment)
        joint: dict[str, Any] = {
            "traits": names,
            "environments": environments,
            "relationship": relationship,
        }
        joint |= {"lkj": lkj, "covariance": covariance}
        provenance = {
            "inputs": data.checksums | files,
            "reading": data.options,
            "environment": environment,
            "joint": joint,
        }
        spec = Spec.of(model="none" if independent else model or "G", **options)
        extras = Extras(prior, checked_terms(terms), None, provenance, data.notes)
        self._build(Inputs(data.genotypes, records, spec, extras))
        joint["covariance"] = "factors" if self.factor_model else "unstructured"  # in folds too
        _ = self.prior  # a faulty prior is refused now

    def _build(self, inputs: Inputs) -> None:
        """A saved fit brings the estimates at which its trials were held."""
        provenance = dict(inputs.extras.provenance)
        self._saved = provenance.pop(HELD, None)
        super()._build(replace(inputs, extras=replace(inputs.extras, provenance=provenance)))
        self._saved = None

    def _estimate(self, own: MixedModel) -> Estimate:
        if self._saved:
            return self._saved[own.trait]
        mode = trial_mode(copy.copy(own))  # the copy keeps the search's large matrices
        others = mode.found.at.theta[mode.likelihood.others]
        return mode.own_logs.round(8).tolist(), round(float(others), 8)

    def reml(self) -> MultiTraitReml:
        """The maximum of the restricted likelihood, among valid covariance matrices."""
        return estimate_joint(self)

    def _fit(self, idata: xr.DataTree) -> MultiTraitFit:
        if self.held:
            put_heritabilities(idata, self)
        return MultiTraitFit(idata, self)


def correlations(
    data: Dataset | Phenotypes | Source,
    traits: str | Sequence[str],
    *,
    seed: int = 1,
    sampler: str = "auto",
    ess: int | None = None,
    most_draws: int | None = None,
    **options: Any,
) -> MultiTraitFit:
    """The posterior of `MultiTraitModel(data, traits, **options)`, with REML beside it. The other
    arguments are those of `MultiTraitModel.sample`."""
    if sampler == "nuts":
        options.setdefault("covariance", "unstructured")
    model = MultiTraitModel(data, traits, **options)
    return model.sample(seed, sampler=sampler, ess=ess, most_draws=most_draws)
