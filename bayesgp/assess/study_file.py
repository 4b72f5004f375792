"""Reading a study's TOML file, and laying out its grid as cells."""

import hashlib
import inspect
import json
import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

from bayesgp import __version__
from bayesgp.data.dataset import Dataset, checksums
from bayesgp.errors import InputError, unknown
from bayesgp.io.phenotypes import read_phenotypes
from bayesgp.model.spec import Spec, model_name

MOST_CELLS = 100_000
ANALYSES = ("fit", "reml", "cv", "compare", "calibrate")
_SECTIONS = ("analysis", "data", "grid", "options", "priors")
_FILES = ("error_covariance", "pedigree", "environment_covariates")
MODEL_OPTIONS = (
    *("trait", "environment", "terms", "prior", "kernels", "epistatic_kernels"),
    *(*_FILES, "ignore_error_covariance"),
    *(field.name for field in fields(Spec)),
)
_ALIASES = {"k": "pcs"} | {f"{n}s": n for n in ("trait", "environment", "model", "prior", "seed")}


@dataclass(frozen=True, eq=False)
class Cell:
    """`name` changes with anything that could change the result. `point` is its place in the grid,
    and `options` all that the model and the analysis are given."""

    name: str
    analysis: str
    point: dict[str, Any]
    options: dict[str, Any]


def read_study(file: Path) -> tuple[Dataset, list[Cell], dict[str, Any]]:
    """The data, the cells, and the file's contents. Paths in it are relative to the file."""
    try:
        plan = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{file} is not valid TOML in UTF-8: {error}.") from None
    for key in plan.keys() - set(_SECTIONS):
        raise unknown("section of a study", key, _SECTIONS)
    analysis = plan.get("analysis", "fit")
    if analysis not in ANALYSES:
        raise unknown("analysis", analysis, ANALYSES)
    known = _defaults(analysis)
    grid, options = (_section(plan, name, [*MODEL_OPTIONS, *known]) for name in ("grid", "options"))
    grid = {key: own if isinstance(own, list) else [own] for key, own in grid.items()}
    for key in grid.keys() & options.keys():
        raise InputError(f"{key!r} is in both [grid] and [options]. Keep one.")
    if "trait" not in grid | options:
        raise InputError('A study needs a trait: add trait = ["..."] to [grid].')
    if not 0 < (count := math.prod(map(len, grid.values()))) <= MOST_CELLS:
        raise InputError(
            f"The grid has {count:,} cells, and needs from 1 to {MOST_CELLS:,}. Check its lists."
        )
    data = _dataset(plan, file.parent)
    inputs = {role: entry["sha256"] for role, entry in data.checksums.items()}

    @cache
    def digest(path: Path) -> str:
        return checksums(file=path)["file"]["sha256"]

    cells = {}
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        own = _resolve(options | point, plan.get("priors", {}), file.parent, known)
        identity = [__version__, analysis, inputs, data.options, known | own]
        text = json.dumps(identity, sort_keys=True, default=digest)
        name = hashlib.sha256(text.encode()).hexdigest()[:12]
        if "prior_scale" in point:  # a named prior may have set its own
            point["prior_scale"] = own["prior_scale"]
        if "squared_pcs" in point:
            point["squared_pcs"] = own.get("squared_pcs", False)
        cells[name] = Cell(name, analysis, point, own)
    return data, list(cells.values()), plan


def analysis_function(analysis: str) -> Any:
    """It takes the model, then its options."""
    from bayesgp.api import Model

    methods = {"fit": Model.sample, "reml": Model.reml}
    return methods.get(analysis) or getattr(import_module(f"bayesgp.assess.{analysis}"), analysis)


def _defaults(analysis: str) -> dict[str, Any]:
    parameters = list(inspect.signature(analysis_function(analysis)).parameters.values())[1:]
    return {own.name: own.default for own in parameters if own.name != "progress"}


def _section(plan: Mapping[str, Any], name: str, known: list[str]) -> dict[str, Any]:
    if not isinstance(section := plan.get(name, {}), dict):
        raise InputError(f"{name} must be a section of the study, starting with [{name}].")
    found = {}
    for typed, value in section.items():
        key = typed.replace("-", "_")
        key = key if key in known else _ALIASES.get(key, key)
        if key not in known:
            raise unknown(f"option in [{name}]", typed, known)
        if key in found:
            raise InputError(f"[{name}] gives {key!r} twice. Keep one.")
        found[key] = value
    return found


def _dataset(plan: Mapping[str, Any], folder: Path) -> Dataset:
    known = [
        own.name
        for reader in (Dataset, read_phenotypes)
        for own in inspect.signature(reader).parameters.values()
        if own.kind != own.VAR_KEYWORD and own.name != "source"
    ]
    given = _section(plan, "data", known)
    for name in {"genotypes", "phenotypes"} - given.keys():
        raise InputError(f'A study needs its {name}: add {name} = "FILE" to [data].')
    for name in given.keys() & {"genotypes", "phenotypes", "markers", "genes", "pedigree"}:
        several = isinstance(given[name], list) and name in ("genotypes", "phenotypes")
        paths = [
            folder / Path(str(p)).expanduser() for p in (given[name] if several else [given[name]])
        ]
        given[name] = paths if several else paths[0]
    if "date" in given:  # TOML reads a bare date as a date
        given["date"] = str(given["date"])
    return Dataset(**given)


def _resolve(
    options: dict[str, Any], priors: Any, folder: Path, defaults: dict[str, Any]
) -> dict[str, Any]:
    """A cell's options, checked as far as is possible without fitting, with paths for files and
    the definition of a named prior."""
    own, usual = dict(options), {field.name: field.default for field in fields(Spec)} | defaults
    for key, value in own.items():
        kind = type(usual.get(key))
        if kind in (bool, int) and type(value) is not kind and key != "folds":
            wanted = "true or false" if kind is bool else "a whole number"
            raise InputError(f"{key} must be {wanted}, without quotes, not {value!r}.")
        if not isinstance(value, str | int | float | list | dict):
            raise InputError(f"{key} cannot be {value}. Put it in quotes.")
    for key in own.keys() & {"trait", "environment"}:
        own[key] = [*map(str, own[key])] if isinstance(own[key], list) else str(own[key])
    if "model" in own:
        own["model"] = model_name(own["model"])
    if "pcs" in own and own["pcs"] == 0:
        own.pop("squared_pcs", None)  # so that one grid can run from k = 0
    for key in own.keys() & {"kernels", "epistatic_kernels"}:
        if not isinstance(own[key], dict):
            raise InputError(f'{key} must name its files, as in {key} = {{pedigree = "A.csv"}}.')
        own[key] = {name: folder / str(path) for name, path in own[key].items()}
    for key in own.keys() & {*_FILES, "folds", "partition"}:
        if isinstance(own[key], str) and (key != "partition" or (folder / own[key]).is_file()):
            own[key] = folder / own[key]
    if (name := str(own.get("prior", "default"))).casefold() not in ("default", "bglr"):
        if not isinstance(priors, dict) or not isinstance(priors.get(name), dict):
            raise unknown("prior", name, ["default", "bglr", *priors])
        own["prior"] = dict(priors[name])
        if "prior_scale" in own["prior"]:
            own["prior_scale"] = own["prior"].pop("prior_scale")
        own["prior"] = own["prior"] or "default"
    return own


def pymc_prior(parts: Mapping[str, Any]) -> dict[str, Any]:
    """Distributions from entries such as genetic_share = {Beta = {alpha = 1, beta = 4}}."""
    import pymc as pm

    found = {}
    for part, given in parts.items():
        try:
            ((name, arguments),) = given.items()
            if name not in pm.distributions.continuous.__all__ + ["Dirichlet"]:  # noqa: RUF005
                raise ValueError(f"PyMC has no continuous distribution {name!r}")
            found[part] = getattr(pm, name).dist(**arguments)
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"The prior for {part!r} must be like {{Beta = {{alpha = 1, beta = 4}}}}: {error}."
            ) from None
    return found
