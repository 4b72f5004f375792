"""What a family knows of its records before any parameter: which to fit, what each stands for, and
roughly where it lies on the link scale."""

import copy
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesgp.data.screen import screen
from bayesgp.data.ungenotyped import joined
from bayesgp.errors import InputError
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.numbers import NUMBER
from bayesgp.io.reading import Reading
from bayesgp.io.records import Records

SCALES = {"identity": "uncensored", "probit": "liability", "logit": "logit", "log": "log"}
_EFFECT_SD = {"probit": 2.5, "logit": 4.0, "log": 2.5}  # of a fixed effect's prior, by link
_EFFECT_SPREADS = 2.5  # the same with no link, in SDs of the records


class Response(Reading):
    """The part of a `Family` that holds the records.

    Attributes
    ----------
    y, size, trial
        Set in a model's own copy: the records, what each is counted out of, and its environment.
    effect_mean, effect_sd
        Set there too: the normal prior of an environment's effect. Other effects have a mean of 0.
    """

    link: ClassVar[str] = "identity"
    discrete: ClassVar[bool] = False
    each: ClassVar[tuple[str, ...]] = ("y", "size")  # the attributes with an entry for each record
    y: np.ndarray
    size: Any = 1.0
    trial: np.ndarray
    effect_mean: float
    effect_sd: float

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of the phenotypes that it needs besides the trait."""
        return ()

    def settled(self, records: Records) -> Mapping[str, Any]:
        """The options that all the records decide, once, before any are held out."""
        return {}

    def screened(self, records: Records, genotypes: Genotypes, **keep: bool) -> Records:
        """The records to fit. The screens take values for measurements, so counts skip them."""
        return records if self.discrete else screen(records, genotypes, **keep)

    def on(self, records: Records) -> Self:
        """The same family, and the same priors, on other `records`."""
        trial = pd.factorize(records.table["environment"], sort=True)[0]
        return self.replace(y=records.table["value"].to_numpy(float), trial=trial)

    def fitted_to(self, records: Records) -> Self:
        """The family on the `records`, with the priors that take their scale from them."""
        own = self.on(records)
        with np.errstate(all="ignore"):
            values = own.tempered()
        records.refuse(~np.isfinite(values), f"is impossible under a {self.link} link. Correct it")
        spread = _EFFECT_SD.get(self.link) or _EFFECT_SPREADS * values.std()
        return own.replace(effect_mean=float(values.mean()), effect_sd=float(spread))

    def on_plots(self, records: Records) -> Self:
        """The same family, on its `records` and then on their ungenotyped ones."""
        if records.ungenotyped is None:
            return self
        self.fitted_to(plots := joined(records))  # which refuses impossible values
        return self.on(plots)

    def typical(self) -> Self:
        """The family on one record, whose size or limits are the median ones."""
        ordered = {name: np.sort(getattr(self, name), axis=None) for name in self.each}
        return self.replace(**{name: own[[len(own) // 2]] for name, own in ordered.items()})

    def replace(self, **attributes: Any) -> Self:
        """A copy with some attributes changed, such as `y`."""
        other = copy.copy(self)  # which drops a density that was compiled for this `y`
        vars(other).update(attributes)
        return other

    @property
    def observed(self) -> np.ndarray:
        """The records as `distribution` counts them."""
        return self.y

    def recorded(self, observed: np.ndarray) -> np.ndarray:
        """The inverse of `observed`."""
        return observed.astype(float)

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """The records that some `values` would be written down as."""
        return np.clip(values.round(), 0, self._ceiling) if self.discrete else values

    def intervals(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest value that each record stands for."""
        if not self.discrete:
            return self.y, self.y
        low, high = self.y - 0.5, self.y + 0.5
        return np.where(low < 0, -np.inf, low), np.where(high > self._ceiling, np.inf, high)

    @property
    def outcomes(self) -> dict[str, float]:
        """The classes whose chances are reported, each with its highest record."""
        return {"0": 0, "1 or more": np.inf} if self.discrete else {}

    @property
    def two_scales(self) -> bool:
        """Whether a record's mean is other than its predictor."""
        return self.link != "identity" or bool(self.outcomes)

    def statistics(self, records: np.ndarray) -> dict[str, np.ndarray]:
        """What predictive checks add for this family, from rows of `records`."""
        return {"share of zeros": (records < 0.5).mean(axis=1)} if self.discrete else {}

    def value_of(self, typed: str) -> float:
        """A record that a user names. A count is named over its `size`, as a share or a rate."""
        if not re.fullmatch(NUMBER, typed):
            raise InputError(f"{typed!r} is not a number, as these records are.")
        return round(float(typed) * float(np.median(self.size)), 9)

    @property
    def _ceiling(self) -> Any:
        return np.inf if self.link == "log" else self.size

    def rough(self) -> tuple[np.ndarray, np.ndarray]:
        """Each record on the link scale, roughly, and its variance there beyond the residual's."""
        if self.link == "identity":
            return self.y, np.zeros(len(self.y))
        hits, misses = self.y + self.discrete / 2, self.size - self.y + self.discrete / 2
        if self.link == "log":
            return np.log(hits / self.size), self.discrete / hits
        return np.log(hits / misses), self.discrete * (1 / hits + 1 / misses)

    def tempered(self) -> np.ndarray:
        """The rough values that give the priors their scale."""
        return self.rough()[0]

    def typed(self, values: np.ndarray) -> pd.Series:
        """Records like `y`, as a person would type them."""
        return pd.Series(values.astype(int) if self.discrete else values)
