"""What a report's words mean. A page explains those that it uses."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from bayesgp.families.choice import GAUSSIAN, family_class
from bayesgp.report.page import Page, Plot, Sections, Table
from bayesgp.terms.kind import Kind
from bayesgp.terms.term import Term

MODELS = {
    "G": "one additive term, from all the markers",
    "ABD": "an additive term for each subgenome",
    "GxG": "an additive term, and one for interactions between markers",
    "ABDxABD": "an additive term for each subgenome, and an interaction for each pair of them",
    "kin": "an additive term, and one for interactions in which rare alleles count for more",
    "RRBLUP": "an additive effect for each marker",
    "adaptive": "additive effects, a smooth kernel for the rest, and a few loci of large effect",
}
_KINDS = {
    Kind.ADDITIVE: "Additive: genetic effects that a parent passes on.",
    Kind.DOMINANCE: "How far a heterozygote is from the mean of the two homozygotes.",
    Kind.EPISTATIC: "Genetic, but not additive. Crossing breaks such effects up.",
    Kind.LINE_EFFECT: "A line's own part: what it shows in every trial, but the markers miss.",
    Kind.MARKER_BY_ENVIRONMENT: "Marker effects that differ from trial to trial.",
    Kind.LINE_BY_ENVIRONMENT: "What a line's plots share within one trial, and not across trials.",
    Kind.DESIGN: "Effects of the trial's design. They are no part of a line's value.",
    Kind.KNOWN_ERROR: "The error of the lines' means, as it was given.",
    Kind.RESIDUAL: "What is left of a record: error, and all that the model lacks.",
}
# Each word, the pattern that finds it on a page, and its meaning.
_WORDS = [
    (
        "Performance",
        "performance",
        "How a line itself is expected to do: all that its markers explain, and any part of its "
        "own that they miss. Choose varieties by it.",
    ),
    (
        "Additive value",
        "additive value",
        "The part of a line's value that its progeny inherit, on average. Choose parents by it.",
    ),
    ("Total value", "total value", "All that a line's markers explain, additive or not."),
    (
        "Heritability",
        "heritability",
        "The share of the variance that is genetic. A mean of several records is more heritable "
        "than one record.",
    ),
    (
        "Reliability",
        "reliability",
        "How well a value is known, from 0 to 1: the squared correlation expected between the "
        "estimate and the truth.",
    ),
    ("Epistasis", "epista", "Interaction between genes: one's effect depends on another."),
    (
        "95% interval",
        "95% interval|\nlower\n",
        "The range, from lower to upper, that holds the true value with 95% probability if the "
        "model is right.",
    ),
    (
        "Prior, posterior",
        r"\bprior\b|posterior",
        "What the model allows before it sees the records, and what it concludes after.",
    ),
    (
        "σ²",
        "σ²",
        "The variance that multiplies a term's kernel. Kernels differ in scale, so compare terms "
        "by their shares.",
    ),
    ("Kernel", "kernel", "A matrix of how alike the lines are."),
    (
        "REML",
        r"\breml",
        "Restricted maximum likelihood: the usual estimate of the variances, with no prior.",
    ),
    (
        "EP",
        r"\bep\b",
        "Expectation propagation: an approximation to the likelihood, which stands for REML where "
        "records are not normal. Some files have it in the columns reml and reml_se.",
    ),
    ("BLUP", r"\bblups?\b", "A line's predicted value. The less is known, the nearer to the mean."),
    ("BLUE", r"\bblues?\b(?! is high)", "A line's mean, corrected for its trials, and not shrunk."),
    (
        "R-hat, effective draws",
        "r.hat",
        "Checks of the sampler. R-hat is near 1 when its chains agree. The effective draws "
        "(ess) count what the chains are worth in independent draws.",
    ),
    (
        "elpd",
        "elpd",
        "How well a model predicts each line's records from all the other lines: the log "
        "density, summed over the lines. Higher is better.",
    ),
    (
        "Bayes factor",
        "bayes.factor",
        "How many times more probable the records are under one model than under another. From 3 "
        "(1.1 as a log) it is moderate evidence, and from 20 (3.0) strong.",
    ),
    ("AIC", r"\baic", "REML's fit, with a penalty for each variance. Lower is better."),
]


def words_of(page: Page, sections: Sections) -> dict[str, str]:
    """The words that are in a page's findings, captions and columns, with their meanings."""
    texts = [*page.findings, *page.findings.values()]
    for block in (block for blocks in sections.values() for block in blocks):
        if isinstance(block, Table):
            texts += [*map(str, block.frame), *block.meanings.values()]
        if isinstance(block, Plot | Table):
            texts.append(block.caption)
    text = "\n".join(texts).lower()
    return {word: meaning for word, pattern, meaning in _WORDS if re.search(pattern, text)}


def term_words(terms: Iterable[Term]) -> dict[str, str]:
    """What each kind of a model's terms stands for, under the terms' names."""
    names: dict[Kind, list[str]] = {}
    for term in terms:
        names.setdefault(term.kind, []).append(term.name)
    return {
        ", ".join(own if len(own) <= 4 else [*own[:2], "…"]): _KINDS[kind]
        for kind, own in names.items()
        if kind in _KINDS
    }


def model_words(names: Iterable[str]) -> dict[str, str]:
    """What the presets are among some models' `names`, such as "G:pcs=5"."""
    presets = (name.partition(":")[0] for name in names)
    return {f"Model {name}": f"It has {MODELS[name]}." for name in presets if name in MODELS}


def model_name(options: Mapping[str, Any]) -> str:
    """The preset, the terms that were added to it, and any family but the Gaussian."""
    names = [options["model"], *options.get("kernels", ()), *options.get("terms", ())]
    if by_environment := options.get("marker_by_environment"):
        names.append("factors" if by_environment == "factors" else "marker × environment")
    family = options.get("family", GAUSSIAN)
    return " + ".join(n for n in names if n != "none") + f" ({family})" * (family != GAUSSIAN)


def link_of(options: Mapping[str, Any]) -> str:
    """The scale of a model's values, such as "logit"; "" if that is the trait's own."""
    link = family_class(options.get("family", GAUSSIAN)).link
    return {"identity": "", "probit": "liability"}.get(link, link)


def check_of(options: Mapping[str, Any]) -> str:
    """`Fit.check`, for a model with these `options`."""
    return "REML" if options.get("family", GAUSSIAN) == GAUSSIAN else "EP"


def about_model(options: Mapping[str, Any]) -> str:
    """The preset of a model with these `options`, and any scale of its own, in words."""
    name = options["model"]
    sentences = [f"The {name} model has {MODELS[name]}."] if name in MODELS else []
    if link := link_of(options):
        sentences.append(f"Deviations and variances are on the {link} scale.")
    return " ".join(sentences)
