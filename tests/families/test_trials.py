"""Each trial's own scale and residual under a family."""

import json
from functools import cache

import numpy as np
import pytest
from scipy.special import logsumexp

import bayesgp as bgp
from bayesgp.assess.from_draws import held_draws, normal_columns
from bayesgp.assess.result import pooled
from bayesgp.inference.chains import Settings
from bayesgp.inference.latent.companion import _Loss
from bayesgp.inference.samplers import posterior_of
from bayesgp.results.storage import read_fit

OWN = "trial_scale", "trial_residual", "ungenotyped_variance"


@cache
def data():
    spreads = {"scale_spread": 0.6, "error_spread": 0.6, "heritability": 0.7}
    sim = bgp.simulate(58, 126, qtl=60, environments=3, **spreads)
    return bgp.Dataset(sim.genotypes.iloc[8:], sim.phenotypes, sim.markers)


def never_censored(**options):
    return bgp.Model(data(), "grain_yield", "G", family="censored", upper_limit=1e3, **options)


@pytest.mark.slow
def test_normal_records_give_what_the_gaussian_model_of_trials_gives():
    """That has another sampler, and exact densities of left-out lines."""
    found = []
    for model in (never_censored(), bgp.Model(data(), "grain_yield", "G")):
        posterior = posterior_of(model, np.random.default_rng(0))
        draws = pooled(posterior.everything(Settings(ess=600)))
        left_out = pooled(posterior.leave_one_out(Settings(ess=50)))["pointwise"]
        logs = np.log(np.column_stack([draws[name] for name in OWN]))
        scores = normal_columns(held_draws(model, model.records, draws))["log_score"]
        elpd = np.log(len(left_out)) - logsumexp(-left_out, axis=0)
        found.append((np.hstack([logs, draws["values"][:, -1]]), scores, elpd))
    (ours, scores, elpd), (theirs, exact_scores, exact_elpd) = found
    assert np.ptp(theirs[:, :3].mean(axis=0)) > 0.5
    assert abs((ours.mean(axis=0) - theirs.mean(axis=0)) / theirs.std(axis=0)).max() < 0.4
    assert np.mean(ours.std(axis=0) / theirs.std(axis=0)) == pytest.approx(1, abs=0.07)
    assert abs(scores - exact_scores).mean() < 0.05
    assert abs(elpd - exact_elpd).mean() < 0.1


def test_ep_has_its_gradient_in_the_trials_parameters():
    loss, rng = _Loss(never_censored()), np.random.default_rng(0)
    place = np.append(loss.start, rng.normal(0, 0.3, loss.deviations.size))
    step = 1e-3 * rng.normal(size=len(place))
    change = (loss(place + step)[0] - loss(place - step)[0]) / 2
    assert change == pytest.approx(loss(place)[1] @ step, rel=0.02)


def test_a_fit_saved_before_trials_had_scales_reopens_without_them(tmp_path):
    alike = never_censored(trial_scales=False)
    alike.sample(ess=50).save(tmp_path / "fit", report=False)
    with np.load(tmp_path / "fit/inputs.npz") as saved:
        arrays, header = dict(saved), json.loads(saved["header"].tobytes())
    del header["spec"]["trial_scales"]
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(tmp_path / "fit/inputs.npz", **arrays)
    inputs = read_fit(tmp_path / "fit", {"format_version": 2})[1]
    assert str(bgp.Model.of(inputs)) == str(alike) != str(never_censored())
    with pytest.raises(bgp.InputError, match="residual_by_environment=False"):
        bgp.Model(data(), "grain_yield", trial_scales=False)


def test_the_advice_of_another_family_says_that_factors_take_none():
    sim = bgp.simulate(100, 126, environments=3)
    tails = 2 * np.random.default_rng(0).laplace(size=len(sim.phenotypes)) ** 3
    heavy = bgp.Dataset(sim.genotypes, sim.phenotypes.assign(y=tails))
    for by_environment in ("all", "factors"):
        model = bgp.Model(heavy, "y", "G", marker_by_environment=by_environment, keep_outliers=True)
        (advice,) = [note.message for note in model.notes if "student_t" in note.message]
        assert ("in place of factors" in advice) == (by_environment == "factors")
