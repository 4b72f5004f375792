"""A model's PyMC form, and the guard against edits to it that nothing would read."""

from typing import TYPE_CHECKING, Any

from bayesgp.errors import InputError
from bayesgp.model.inputs import EDITED, Extras

if TYPE_CHECKING:
    import pymc as pm


class DefinedInPymc:
    """Keeps one `pm.Model` for a model. Copies of the model build their own."""

    extras: Extras

    def to_pymc(self) -> "pm.Model":
        """A new `pm.Model` of this model."""
        raise NotImplementedError

    @property
    def pymc(self) -> "pm.Model":
        """The model in PyMC, with the fixed effects and the random terms integrated out."""
        if "_pymc" not in vars(self):
            self._pymc = self.to_pymc()
            self._pymc_as_built = _contents(self._pymc)
        return self._pymc

    @pymc.setter
    def pymc(self, replacement: "pm.Model") -> None:
        self._pymc, self._pymc_as_built = replacement, []

    def is_unedited(self, pymc: "pm.Model | None") -> bool:
        """Whether a PyMC model is this one's `pymc`, as it was built."""
        built = "_pymc" in vars(self) and pymc is self._pymc
        return built and _contents(self._pymc) == self._pymc_as_built

    def refuse_edits(self) -> None:
        """Called before any fit: the solvers do not read `pymc`, so a change would be lost."""
        if "_pymc" in vars(self) and not self.is_unedited(self._pymc):
            raise InputError(
                "model.pymc was changed, and this would not see the change. Give it as the "
                "model's prior instead, or run pm.sample(model=model.pymc) and Fit.from_idata."
            )
        if self.extras.prior == EDITED:
            raise InputError(
                "This model's draws came from an edited PyMC model, and a refit would not have "
                "the edits. Use pm.sample on that model, or build the plain one with bgp.Model."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_pymc")}


def _contents(model: "pm.Model") -> list[Any]:
    """Its variables and their roles. They compare by identity."""
    roles = model.free_RVs, model.observed_RVs, model.potentials, model.named_vars.values()
    return [*map(list, roles), [*model.rvs_to_values.values()]]
