"""What a model is built from, before anything is computed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from bayesgp.errors import Note
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.records import Records
from bayesgp.model.kernels import Kernel
from bayesgp.model.spec import Spec

type PriorChoice = str | Callable[..., Mapping[str, Any]] | Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Extras:
    """What a model holds besides plain options. `kernels` gives each name its kind and matrix."""

    prior: PriorChoice = "default"
    kernels: Mapping[str, tuple[str, Kernel]] = field(default_factory=dict)
    error_covariance: pd.DataFrame | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that a model is built from, and that a saved fit keeps."""

    genotypes: Genotypes
    records: Records
    spec: Spec
    extras: Extras
