"""Which page a result gets, and that page as HTML."""

import gc
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from bayesgp.report import render
from bayesgp.report.page import Page
from bayesgp.report.repeat import command_line

# A result's class → the module and function of its page, which are imported only when needed.
_PAGES = {
    "Fit": "page_fit.fit_page",
    "Reml": "page_estimates.reml_page",
    "MixedModel": "page_fit.model_page",
    "DataFrame": "page_estimates.predictions_page",
    "Cleaned": "page_trials.qc_page",
    "Blues": "page_trials.blues_page",
    "Associations": "page_gwas.gwas_page",
    "TrainingSet": "page_trials.training_page",
    "Experiment": "page_trials.experiment_page",
    "Selection": "page_breeding.selection_page",
    "Crosses": "page_breeding.crosses_page",
    "ChromosomeValues": "page_breeding.chromosomes_page",
    "MultiTraitFit": "page_breeding.correlations_page",
    "MultiTraitReml": "page_breeding.correlations_page",
    "JointModel": "page_fit.model_page",
    "CrossValidation": "page_assess.cv_page",
    "Comparison": "page_compare.comparison_page",
    "Structure": "page_assess.structure_page",
    "Examination": "page_checks.examination_page",
    "Calibration": "page_checks.calibration_page",
    "Study": "page_assess.study_page",
}


@contextmanager
def _without_collection() -> Iterator[None]:
    """Collecting garbage while matplotlib loads and draws would add a third to the time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@_without_collection()
def report_html(result: object, run: Mapping[str, Any]) -> str:
    """One page that needs no other file and no network. `run` is its `run.json`."""
    settings = {**run.get("options", {}), **run.get("reading", {})}
    settings |= {name: run[name] for name in ("environment", "seed") if name in run}
    return render.report(
        page_of(result),
        run=run,
        command=command_line(run.get("command")),
        settings={name: _setting(value) for name, value in settings.items() if _given(value)},
    )


def notebook_html(result: object) -> str:
    """How a model or a result shows in Jupyter: its findings and main table."""
    return render.summary(page_of(result))


def page_of(result: object) -> Page:
    """The content for a result of any class that has a page, or derives from one."""
    kind = next(kind.__name__ for kind in type(result).__mro__ if kind.__name__ in _PAGES)
    module, function = _PAGES[kind].split(".")
    return getattr(import_module(f"bayesgp.report.{module}"), function)(result)


def _given(value: object) -> bool:
    return value is not None and not (isinstance(value, list | tuple | dict) and not value)


def _setting(value: object) -> str:
    if isinstance(value, str | Path):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=str)
