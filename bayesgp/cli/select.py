"""`bayesgp select`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from bayesgp.cli.data_options import LaterOptions
from bayesgp.cli.options import Fits, NoReport, Out, TraitWeights
from bayesgp.cli.show import show_notes, show_table
from bayesgp.folders import check_destination


def select(
    folders: Fits,
    /,
    *,
    value: Literal["performance", "total", "additive"] = "performance",
    subgenome_weights: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    trait_weights: TraitWeights = None,
    top: float = 0.1,
    check: str | None = None,
    candidates: str | None = None,
    lower_is_better: bool = False,
    best: int = 10,
    chromosomes: bool = False,
    later: LaterOptions | None = None,
    out: Out = Path("bayesgp-select"),
    no_report: NoReport = False,
) -> None:
    """Rank lines, with the chance that each is among the best.

    Parameters
    ----------
    value
        performance is for varieties, and additive for parents. total is performance without
        the line's own part, which markers miss.
    subgenome_weights
        Rank on a weighted sum of subgenome values: 0,0,1 or D=1 selects on D alone.
    top
        The top share of the candidates or, from 1 up, their number.
    check
        Give each line's probability of beating this one.
    candidates
        Rank only these lines: a file of names, or a,b,c.
    lower_is_better
        Rank the lowest value first.
    best
        How many lines to list for each subgenome.
    chromosomes
        Also write each line's value for every chromosome.
    """
    check_destination(out, "select")

    from bayesgp.breeding.selection import select as run

    result = run(
        folders,
        value=value,
        subgenome_weights=subgenome_weights,
        trait_weights=trait_weights,
        top=top,
        check=check,
        candidates=candidates,
        lower_is_better=lower_is_better,
        best=best,
        chromosomes=chromosomes,
        **(later.arguments() if later else {}),
    )
    result.save(out, report=not no_report)
    print(f"Ranked {len(result.table):,} lines by the {result.criterion}")
    print(f"p_top is the chance of being among the best {result.size:,}; intervals are central 95%")
    show_notes(result.notes)
    show_table("Best lines", result.table.head(10))
    if len(result.subgenomes):
        leaders = result.best[result.best["rank"] <= 3]
        show_table("Best for each subgenome", leaders.drop(columns=["rank_lower", "rank_upper"]))
        show_table("Correlations between subgenome values", result.correlations)
    print(f"\nResults are in {out}")
