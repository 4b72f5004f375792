"""Each trial's scale, precision and layout in a joint model."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag, null_space

import bayesgp as bgp
from bayesgp.inference.trials.mode import trial_mode
from bayesgp.model.traits import trials as held_trials
from bayesgp.results.storage import read_fit
from tests.traits.joint import with_checks


def test_uncorrelated_traits_have_the_likelihood_of_their_own_fields(monkeypatch):
    """From each trial's whole covariance, with the ungenotyped plots and their own mean."""
    monkeypatch.setattr(held_trials, "_CLEARLY", 1 + 1e-9)
    model = bgp.MultiTraitModel(with_checks(), "a,b", pcs=1)
    variances, expected = [], 0
    for trait in "ab":
        own = bgp.Model(with_checks(), trait, "G", pcs=1)
        mode, trials, unit = trial_mode(own), own.trials, own.variance_unit
        logs, order = mode.own_logs, np.argsort(np.concatenate(trials.rows))
        each = zip(trials.covariances, logs, trials.columns, strict=True)
        errors = block_diag(*(field.matrix(row[places]) for field, row, places in each))
        scale, others = np.exp(logs[trials.trial, -1]), np.exp(mode.found.at.theta[-1])
        lines = block_diag(mode.theta[0] * own.terms[0].kernel.matrix, others * np.eye(5))
        lines = np.outer(scale, scale) * lines[np.ix_(trials.line, trials.line)]
        x = np.c_[trials.sums.T.toarray(), trials.fixed.toarray() * scale[:, None]]
        whole = np.c_[x, scale * (trials.other >= 0)]
        contrasts, genotyped = null_space(whole.T), x[trials.other < 0]
        v = unit * contrasts.T @ (lines + errors[np.ix_(order, order)]) @ contrasts
        z = contrasts.T @ trials.values
        expected -= (np.linalg.slogdet(2 * np.pi * v)[1] + z @ np.linalg.solve(v, z)) / 2
        measure = [np.linalg.slogdet(each.T @ each)[1] for each in (whole, genotyped)]
        expected -= (measure[0] - measure[1]) / 2
        plots = np.exp(logs[:, 0] - 2 * logs[:, -1])[trials.trial].mean()
        noise = model.held[len(variances)].noise[1]  # the trend's least direction is in R
        variances.append(np.append(mode.theta[:2], plots / noise) * unit)
    theta = model.covariances.entries(np.transpose(variances)[..., None] * np.eye(2))
    found = model.likelihood.value(theta / model.variance_unit) + model.loglik_shift
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_fit_agrees_with_each_trait_alone_and_reopens_with_what_was_held(tmp_path, monkeypatch):
    model = bgp.MultiTraitModel(with_checks(), "a,b")
    fit, alone = model.sample(ess=100), bgp.Model(with_checks(), "b", "G").reml()
    found = fit.heritability().set_index("trait").loc["b"]
    assert found["mean"] == pytest.approx(fit.draws("heritability")[:, 1].mean())
    assert abs(found["mean"] - alone.heritability) < found["sd"]
    listed = fit.trials().query("trait == 'b'")
    shown = ["scale", "residual", "heritability", "cv", "agreement"]
    np.testing.assert_allclose(listed[shown], alone.trial_tables.environments[shown])
    trend = fit.field().query("trait == 'b'")["trend"]
    np.testing.assert_allclose(trend, alone.trial_tables.field["trend"])
    assert "b: each has its own scale, residual" in str(model)
    assert not any("set aside" in note.message for note in fit.notes)

    fit.save(tmp_path / "fit")
    assert "Fields of b." in (tmp_path / "fit/report.html").read_text(encoding="utf-8")
    run = json.loads((tmp_path / "fit/run.json").read_text())
    monkeypatch.setattr("bayesgp.multitrait.trial_mode", None)
    again = bgp.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(again.heritability(), fit.heritability())
    assert again.model.likelihood.value(np.eye(9)[[0, 2, 6, 8]].sum(0)) == pytest.approx(
        model.likelihood.value(np.eye(9)[[0, 2, 6, 8]].sum(0))
    )

    with np.load(tmp_path / "fit/inputs.npz") as saved:  # as it was saved before there were trials
        arrays, header = dict(saved), json.loads(saved["header"].tobytes())
    del header["spec"]["trial_scales"], header["provenance"]["held_trials"]
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(tmp_path / "fit/inputs.npz", **arrays)
    assert not bgp.MultiTraitModel.of(read_fit(tmp_path / "fit", run)[1]).held
