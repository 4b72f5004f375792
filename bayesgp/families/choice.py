"""Which family a model has: the one that was named, or the one that its records call for."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import pandas as pd

from bayesgp import families
from bayesgp.data.dataset import Dataset
from bayesgp.data.ungenotyped import joined
from bayesgp.errors import InputError, Note, some, unknown
from bayesgp.families.advice import BETTER
from bayesgp.families.family import Family
from bayesgp.io import bounds, labels
from bayesgp.io.numbers import numeric_share
from bayesgp.io.records import Records
from bayesgp.io.typed import family_of_cells

GAUSSIAN = "gaussian"
OPTIONS = ("classes", "out_of", "exposure", "lower_limit", "upper_limit")
ASSUMED = "assumed family"  # the topic of the note that a trait was taken as binary


def keyword_of(family: str | Family | type[Family] | None) -> str:
    """A `family`'s keyword, however it was given or spelled."""
    if isinstance(family, Family | type) and hasattr(family, "keyword"):
        return family.keyword
    if not isinstance(family, str | None):
        raise InputError(f"{family!r} is not a family. Give a name, or a subclass of Family.")
    if family in Family.known:
        return family
    return "_".join((family or GAUSSIAN).casefold().replace("-", " ").split())


def family_class(keyword: str) -> type[Family]:
    """That of a `keyword`: a built-in one, or any that has been defined since."""
    if keyword in Family.known:
        return Family.known[keyword]
    files = [file.name for file in iter_modules(families.__path__)]
    for name in [keyword] if keyword in files else files:
        import_module(f"{families.__name__}.{name}")
    if keyword not in Family.known:
        raise InputError(
            f"{unknown('family', keyword, sorted(Family.known))} For a family of your own, import "
            "its file first."
        )
    return Family.known[keyword]


def family_of(keyword: str, options: Mapping[str, Any]) -> Family:
    """The family of a `keyword`, with its own `options`. Those of another family are refused."""
    kind = family_class(keyword)
    given = {name: options[name] for name in OPTIONS if options.get(name) not in (None, ())}
    for name in given.keys() - set(kind.options):
        owners = [
            word
            for word in dir(families)
            if name in getattr(getattr(families, word), "options", ())
        ]
        wanted = " or ".join(getattr(families, word).keyword for word in owners)
        raise InputError(f"{name} needs the family {wanted}, not {keyword}. Give that family too.")
    return kind(**given)


def records_and_family(
    data: Dataset,
    trait: str,
    environment: str | Sequence[str] | None,
    keyword: str | None,
    options: Mapping[str, Any],
) -> tuple[Records, dict[str, Any], tuple[Note, ...]]:
    """A `trait`'s records as the family reads them; `family` and any `classes` that were found, as
    options; and notes. With no `keyword`, a trait of two values is binary, and any other Gaussian.
    """
    if keyword is None:
        return _by_default(data, trait, environment, options)
    found: dict[str, Any] = {"family": keyword}
    family = family_of(keyword, options)
    notes: tuple[Note, ...] = ()
    if "classes" in family.options and not options.get("classes"):
        cells = data.phenotypes.cells(trait, environment)
        if classes := data.stated_order(str(cells.name)) or _labels_in_order(cells):
            found["classes"] = classes
            notes = (Note("classes", f"The classes of {cells.name} run {' < '.join(classes)}"),)
    elif "lower_limit" in family.options and options.get("lower_limit") is None:
        notes = bounds.unclear(data.phenotypes.cells(trait, environment))
    return data.records(trait, environment, family_of(keyword, {**options, **found})), found, notes


def _by_default(
    data: Dataset, trait: str, environment: str | Sequence[str] | None, options: Mapping[str, Any]
) -> tuple[Records, dict[str, Any], tuple[Note, ...]]:
    if len(options.get("classes", ())) != 2:
        try:
            records = data.records(trait, environment)
        except InputError as error:
            if (fitting := family_of_cells(data.phenotypes.cells(trait, environment))) != "binary":
                hint = f" If the cells are as meant, fit them with --family {fitting}." * bool(
                    fitting
                )
                raise InputError(f"{error}{hint}") from None
        else:
            if joined(records).table["value"].nunique() > 2 or data.error_covariance is not None:
                return records, {}, ()
    records, found, notes = records_and_family(data, trait, environment, "binary", options)
    message = (
        f"{records.trait} has two values, so it is taken as binary, and line values are on a "
        "probit liability. --family gaussian fits it as a measurement"
    )
    otherwise = f"{records.trait} has two values, and is Gaussian here; `fit` takes it as binary"
    return records, found, (Note(ASSUMED, message), Note(BETTER, otherwise), *notes)


def _labels_in_order(cells: pd.Series) -> tuple[str, ...]:
    """The classes of `cells` that hold words. Two unknown ones may as well be in either order."""
    if not numeric_share(cells) < 0.5:
        return ()
    known = labels.known_order(cells)
    if len(classes := known or labels.distinct(cells)) > 2 and not known:
        raise InputError(
            f"The order of the labels of {cells.name!r} is not known: {some(classes, 12)}. List "
            "them from low to high with --classes, and correct any that are mistyped."
        )
    if len(classes) < 2:
        raise InputError(f"{cells.name!r} has no variation: all its records are {classes[0]!r}.")
    return tuple(classes)
