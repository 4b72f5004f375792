"""`bayesgp crosses`."""

from pathlib import Path
from typing import Literal

from bayesgp.cli.data_options import LaterOptions
from bayesgp.cli.options import Fits, NoReport, Out, TraitWeights
from bayesgp.cli.show import show_notes, show_table
from bayesgp.folders import check_destination


def crosses(
    folders: Fits,
    /,
    *,
    count: int = 100,
    top: float = 0.1,
    progeny: Literal["dh", "ril"] = "dh",
    parents: str | None = None,
    max_relatedness: float | None = None,
    max_uses: int | None = None,
    trait_weights: TraitWeights = None,
    lower_is_better: bool = False,
    map_unit: str | None = None,
    cm_per_mb: float | None = None,
    all_pairs: bool = False,
    later: LaterOptions | None = None,
    out: Out = Path("bayesgp-crosses"),
    no_report: NoReport = False,
) -> None:
    """Rank pairs of parents by the expected value of their best progeny.

    Parameters
    ----------
    count
        How many crosses to list.
    top
        The share of each cross's progeny that you would keep.
    progeny
        Doubled haploids, or lines inbred by selfing.
    parents
        Cross only these lines: a file of names, or a,b,c.
    max_relatedness
        The closest parents allowed: 0 is the average pair, about 0.5 full sibs, 1 identical.
    max_uses
        How many crosses one parent may be in.
    lower_is_better
        Seek the lowest progeny.
    map_unit
        cM, M, bp or Mb. Default: judged from the positions.
    cm_per_mb
        The recombination rate of a physical map. Default: what makes a chromosome 150 cM.
    all_pairs
        Also write every allowed pair's mean and spread.
    """
    check_destination(out, "crosses")

    from bayesgp.breeding.crosses import crosses as run

    result = run(
        folders,
        count=count,
        top=top,
        progeny=progeny,
        parents=parents,
        max_relatedness=max_relatedness,
        max_uses=max_uses,
        trait_weights=trait_weights,
        lower_is_better=lower_is_better,
        map_unit=map_unit,
        cm_per_mb=cm_per_mb,
        all_pairs=all_pairs,
        **(later.arguments() if later else {}),
    )
    result.save(out, report=not no_report)
    print(f"Searched {result.pairs:,} pairs for the {result.criterion}")
    print(f"Usefulness is mean {'-' if lower_is_better else '+'} {result.intensity:.3f} × sd")
    show_notes(result.notes)
    show_table("Best crosses, with central 95% intervals of usefulness", result.table.head(10))
    if len(parts := result.complementarity):
        show_table("The first three by subgenome", parts.head(3 * len(parts) // len(result.table)))
    print(f"\nResults are in {out}")
