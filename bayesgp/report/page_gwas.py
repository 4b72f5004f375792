"""The page of `gwas`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from bayesgp.report import plot_markers
from bayesgp.report.findings import cautions
from bayesgp.report.page import Block, Page, Plot, Sections, Table, figure
from bayesgp.report.plot_pairs import marker_pairs

if TYPE_CHECKING:
    from bayesgp.breeding.gwas import Associations
    from bayesgp.breeding.pair_scan import PairScan

_INFLATED = 1.2


def gwas_page(result: Associations) -> Page:
    """The page for a `result` of `gwas`."""
    table = result.table.sort_values("p")
    best, hits = table.iloc[0], int(table["significant"].sum())
    where = f" on {best['chromosome']}" if best["chromosome"] else ""
    whole = result.whole_kinship_inflation
    inflation = f"The median χ² is {result.inflation:.2f} times what chance gives"
    if whole != result.inflation:
        inflation += (
            f". Real loci raise that too. With every marker in the kinship it is {whole:.2f}"
        )
    verdict = "so p may be too small" if whole > _INFLATED else "which is fine"
    found = cautions(result.notes) | {
        "Significant": f"{hits:,} of {len(table):,} markers have p below {result.threshold:.2g}.",
        "Top marker": (
            f"{best['marker']}{where}: {figure(best['effect'])} ± {figure(best['se'], 2)} per copy "
            f"of the counted allele, p = {best['p']:.2g}. An effect that is picked as the most "
            "significant tends to be overstated."
        ),
        "Inflation": f"{inflation}, {verdict}.",
    }
    sections: Sections = {
        "Scan": [
            Plot(partial(plot_markers.manhattan, result), "The line is Bonferroni's threshold."),
            Plot(
                partial(plot_markers.qq, result),
                "Points that leave the band only at the right end suggest true associations. The "
                "band takes the markers as independent, so linked ones stray more.",
            ),
        ],
        "Top markers": [Table(table, "", "associations.csv", most=15)],
    }
    if result.pair_scan:
        found["Interactions"], sections["Pairs"] = _pairs(result, result.pair_scan)
    facts = {"Lines": f"{result.lines:,}", "Markers tested": f"{len(table):,}"}
    return Page(f"{result.trait}: associations", found, facts, sections, [Table(table, most=5)])


def _pairs(result: Associations, scan: PairScan) -> tuple[str, list[Block]]:
    """The finding and the section for a scan of pairs."""
    best = scan.table.iloc[0]
    one, two = (
        best[f"marker{side}"] + f" on {best[f'chromosome{side}']}" * bool(best[f"chromosome{side}"])
        for side in "12"
    )
    finding = (
        f"{scan}. The best is {one} with {two}: p = {best['p']:.2g}, and each copy at one changes "
        f"the other's effect by {figure(best['effect'])} ± {figure(best['se'], 2)}. An interaction "
        "belongs to the trait's scale: loci that multiply a skewed trait show one too."
    )
    caption = (
        "The threshold is Bonferroni's, over all the pairs tested. The means are those of lines' "
        "deviations from their trials. Without an interaction, they lie on parallel lines."
    )
    peaks = scan.peaks.drop(columns=["p_normal", "position1", "position2"])
    return finding, [
        Plot(partial(marker_pairs, result), caption),
        Table(peaks, "The best pair for each pair of chromosomes. pairs.csv has more.", most=10),
    ]
