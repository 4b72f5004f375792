"""What a released version saved must open whole for ever. Never regenerate these folders.

`saved/format1` came from version 0.1.0:

    sim = bgp.simulate(12, 42, replicates=2, missing=0.05, major_genes={"Rht": 0.2})
    model = bgp.Model(sim.dataset(), "grain_yield", "GxG", pcs=1, fixed_markers="Rht")
    model.sample(ess=50).save("format1", False, {"predicted": ...})  # of `twin`, below
"""

from pathlib import Path

import pandas as pd

import bayesgp as bgp

FOLDER = Path(__file__).parent / "saved/format1"


def twin(fit):
    genotypes = fit.inputs.genotypes
    return pd.DataFrame(genotypes.dosage[:1], ["twin"], genotypes.markers.index)


def test_format_1_opens_and_predicts():
    fit = bgp.load(FOLDER)
    tables = {
        "variances": fit.variances(),
        "lines": fit.lines(),
        "predicted": fit.predict(twin(fit)),
    }
    for name, table in tables.items():
        saved = pd.read_csv(FOLDER / f"{name}.csv")
        table = table[table["term"] != "performance"].reset_index(drop=True)
        pd.testing.assert_frame_equal(table, saved, check_dtype=False, rtol=1e-4, atol=1e-4)
    assert abs(fit.model.log_likelihood(fit.reml.estimates) - fit.reml.loglik) < 1e-5


def test_format_1_can_be_selected_from():
    chosen = bgp.select(FOLDER).table.set_index("line")["mean"]
    saved = pd.read_csv(FOLDER / "lines.csv").query("term == 'total'").set_index("line")["mean"]
    pd.testing.assert_series_equal(chosen[saved.index], saved, atol=1e-4)
