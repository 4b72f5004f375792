"""The public `MultiTraitModel`, and `correlations`, which builds and samples one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bayesgp.data.dataset import Dataset, checksums
from bayesgp.data.traits import environment_records, trait_records, without_genotypes
from bayesgp.errors import InputError, unknown
from bayesgp.folders import Shown
from bayesgp.inference.chains import Settings
from bayesgp.inference.traits.estimate import MultiTraitReml, estimate
from bayesgp.io.names import find_name, split_names
from bayesgp.io.phenotypes import Phenotypes, read_phenotypes
from bayesgp.io.tables import Source
from bayesgp.limits import require_memory
from bayesgp.model.inputs import Extras, Inputs
from bayesgp.model.spec import Spec
from bayesgp.progress import progress as progress_bar
from bayesgp.results.joint_fit import MultiTraitFit
from bayesgp.results.joint_tree import sample_tree
from bayesgp.results.storage import read_fit
from bayesgp.solvers.traits.joint import JointModel

RELATIONSHIPS = ("markers", "independent")
MOST_SAMPLED = 72  # variances and covariances; the proposals get poorer and dearer with each
_OPTIONS = (
    *("pcs", "fixed_markers", "mapped_only", "covariates", "factors", "pool_replicates"),
    *("keep_zeros", "keep_outliers", "keep_constant"),
)


class MultiTraitModel(JointModel, Shown):
    """Several traits, or one trait in several environments, with their correlations.

    Parameters
    ----------
    data
        A `Dataset`; for independent lines, phenotypes alone will do.
    traits
        Two to ten traits; or one, with `environments`.
    model
        G, or any other model of `Model`: each of its kernels gets a covariance matrix.
    environment
        Use only the records of this environment, or these.
    environments
        Treat these environments, or "all", as the traits.
    relationship
        "markers", or "independent" for unrelated lines.
    lkj
        The shape of the correlations' prior: 1 is uniform over matrices, and more favours zero.
    **options
        pcs, fixed_markers, mapped_only, covariates, factors, pool_replicates, keep_zeros,
        keep_outliers and keep_constant, as for `Model`.
    """

    def __init__(
        self,
        data: Dataset | Phenotypes | Source,
        traits: str | Sequence[str],
        model: str | None = None,
        environment: str | Sequence[str] | None = None,
        *,
        environments: str | Sequence[str] | None = None,
        relationship: str = "markers",
        lkj: float = 1.0,
        **options: Any,
    ) -> None:
        for name in options.keys() - set(_OPTIONS):
            raise unknown("option of a joint model", name, _OPTIONS)
        if relationship not in RELATIONSHIPS:
            raise unknown("relationship", relationship, RELATIONSHIPS)
        if not 0.5 <= lkj <= 1000:
            raise InputError(f"lkj must lie between 0.5 and 1,000, not {lkj:g}.")
        independent = relationship == "independent"
        if independent and model:
            raise InputError(f"Independent lines have no marker model. Leave out model {model}.")
        files = {}
        if not isinstance(data, Dataset):
            if not independent:
                raise InputError("Give --genotypes, or use --relationship independent.")
            phenotypes = read_phenotypes(data)
            paths = [file.label for file in phenotypes.files if Path(file.label).is_file()]
            files = checksums(phenotypes=paths)
            data = Dataset(without_genotypes(phenotypes), phenotypes)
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
        joint = {"traits": names, "environments": environments, "relationship": relationship}
        provenance = {
            "inputs": data.checksums | files,
            "reading": data.options,
            "environment": environment,
            "joint": joint | {"lkj": lkj},
        }
        spec = Spec.of(model="none" if independent else model or "G", **options)
        extras = Extras(provenance=provenance, notes=data.notes)
        self._build(Inputs(data.genotypes, records, spec, extras))

    def reml(self) -> MultiTraitReml:
        """The maximum of the restricted likelihood, among valid covariance matrices."""
        return estimate(self)

    def sample(
        self,
        seed: int = 1,
        *,
        sampler: str = "auto",
        ess: int = 1000,
        most_draws: int | None = None,
        progress: bool = True,
    ) -> MultiTraitFit:
        """Draw until every variance and covariance has converged, as `Model.sample` does."""
        self.refuse_edits()
        if self.covariances.size > MOST_SAMPLED and sampler != "nuts":
            raise InputError(
                f"This model has {self.covariances.size} variances and covariances, and the tuned "
                f"sampler takes {MOST_SAMPLED}. Use fewer traits or environments, REML (--method "
                "reml), or the much slower --sampler nuts."
            )
        settings, lines = Settings(sampler, ess, most_draws), len(self.genome.lines)
        require_memory(
            24 * ess * lines * len(self.traits) * (len(self.terms) + 3),
            f"keeping the draws of {lines:,} lines in {len(self.traits)} traits",
            "Ask for a lower ess.",
        )
        with progress_bar("Sampling", progress) as update:
            return MultiTraitFit(sample_tree(self, settings, seed, update), self)


def correlations(
    data: Dataset | Phenotypes | Source,
    traits: str | Sequence[str],
    *,
    seed: int = 1,
    sampler: str = "auto",
    ess: int = 1000,
    most_draws: int | None = None,
    **options: Any,
) -> MultiTraitFit:
    """The posterior of a `MultiTraitModel` with these `options`, with REML beside it."""
    model = MultiTraitModel(data, traits, **options)
    return model.sample(seed, sampler=sampler, ess=ess, most_draws=most_draws)


def load_multitrait(folder: str | Path, run: Mapping[str, Any]) -> MultiTraitFit:
    """For `bayesgp.load`, which has checked the folder."""
    idata, inputs = read_fit(Path(folder), run)
    return MultiTraitFit(idata, MultiTraitModel.of(inputs))
