"""One-stage models whose trials have their own scale, precision and layout."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import bayesgp as bgp
from bayesgp.assess.result import pooled
from bayesgp.inference.chains import Chains, Settings
from bayesgp.inference.latent.posterior import LatentPosterior
from bayesgp.inference.latent.sides import Latent
from bayesgp.inference.mode import find_mode
from bayesgp.inference.trials.conditional import draw_effects
from bayesgp.inference.trials.densities import line_by_line
from bayesgp.inference.trials.mode import trial_mode
from bayesgp.inference.trials.posterior import TrialPosterior
from bayesgp.inference.trials.side import TrialSide
from bayesgp.inference.trials.whole_prior import WholePrior
from bayesgp.solvers.trials.gridded import gridded_groups
from bayesgp.solvers.trials.trended import TrendedTrial
from bayesgp.terms import Independent
from tests import dense_trials as dense

TRAIT = "grain_yield"
KINDS = ["plain", "blocks", "mixed", "one field"]


@cache
def simulated(kind):
    """Three of 24 lines have no genotypes. In "mixed", E1 has a ragged field, E2 rows alone, and E3
    blocks alone."""
    options = {"plain": {}, "blocks": {"block_size": 4, "replicates": 2}}.get(
        kind, {"block_size": 4, "replicates": 2, "columns": 6, "trend": 1}
    )
    trials = 1 if kind == "one field" else 3
    sim = bgp.simulate(24, 105, environments=trials, scale_spread=0.4, seed=3, **options)
    rng, plots = np.random.default_rng(1), sim.phenotypes.copy()
    plots = plots.assign(w=rng.uniform(0.5, 2, len(plots)), soil=rng.normal(size=len(plots)))
    if kind == "mixed":
        plots[["row", "column"]] = plots[["row", "column"]].astype(float)
        plots.loc[plots["environment"] != "E1", "column"] = np.nan
        plots.loc[(plots["environment"] == "E3") | (plots.index == 5), "row"] = np.nan
    return sim.genotypes.iloc[3:], plots.sample(frac=0.9, random_state=1), sim.markers


def model_of(kind, model="G", plots=None, **options):
    genotypes, own, markers = simulated(kind)
    data = bgp.Dataset(genotypes, own if plots is None else plots, markers)
    return bgp.Model(data, TRAIT, model, **options)


@cache
def weighted(kind):
    return model_of(kind, "GxG", weights="w", covariates="soil")


@cache
def fitted():
    return model_of("blocks").sample(ess=100, progress=False)


def at_mode(model):
    """REML's estimates, as `dense.covariance` takes them and as one draw of a fit."""
    mode, of = trial_mode(model), model.trial_variables
    values = np.exp(mode.own_logs + of.log_units)[of.has]
    others = np.exp(mode.found.at.theta[mode.likelihood.others]) * model.variance_unit
    variances = mode.theta * model.variance_unit
    draw = {"variances": variances, "trial_parameter": values, "ungenotyped_variance": others}
    return (variances, dense.by_trial(model, values), others), draw


@pytest.mark.parametrize("kind", KINDS)
def test_reml_is_that_of_the_dense_model(kind):
    model = weighted(kind)
    reml, estimates = model.reml(), at_mode(model)[0]
    sigma, x, _ = dense.covariance(model, *estimates)
    projection, loglik = dense.solve(model, sigma, x)
    assert reml.loglik == pytest.approx(loglik, abs=1e-6)
    assert model.log_likelihood(reml.estimates) == pytest.approx(loglik, abs=1e-6)
    means, errors, _ = dense.line_values(model, *estimates)
    lines = reml.lines("total")
    np.testing.assert_allclose(lines["mean"], means, atol=1e-7)
    np.testing.assert_allclose(lines["pev"], errors.diagonal(), atol=1e-7)
    left = model.trials.values - sigma @ projection @ model.trials.values
    fixed = np.linalg.lstsq(x, left)[0] / model.design.scales
    np.testing.assert_allclose(reml.fixed_effects()["mean"], fixed, atol=1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_is_that_of_the_likelihood(kind):
    mode = trial_mode(weighted(kind))
    solve, psi = mode.likelihood.solve, mode.found.at.theta + 0.1
    ways = np.random.default_rng(0).standard_normal((3, len(psi))) * 1e-5
    changes = [(solve(psi + way).loglik - solve(psi - way).loglik) / 2 for way in ways]
    np.testing.assert_allclose(ways @ solve(psi).derivatives()[0], changes, rtol=1e-5)


def test_the_field_table_splits_each_plot_as_the_dense_model_does():
    model = weighted("one field")
    variances, own, others = at_mode(model)[0]
    sigma, x, _ = dense.covariance(model, variances, own, others)
    projected, plots = dense.solve(model, sigma, x)[0] @ model.trials.values, model.trials.table
    values = {term: value for (_, term), value in own.items()}
    layout = dense.field(plots, values | {"residual": 0, "line_by_environment": 0}, np.ones(len(x)))
    table = model.reml().trial_tables.field.merge(plots.reset_index()).sort_values("index")
    np.testing.assert_allclose(table["trend"], layout @ projected, atol=1e-7)
    residuals = values["residual"] / model.trials.weight * projected
    np.testing.assert_allclose(table["residual"], residuals, atol=1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_the_samplers_density_is_the_dense_one(kind):
    """Between two chains, and two noise variances, and with its slope in the lines' values."""
    model, rng = weighted(kind), np.random.default_rng(0)
    side, size = TrialSide(model), np.sqrt(model.variance_unit)
    assert kind != "mixed" or model.trials.covariances[1].lanes
    state, start = side.start(2, rng)
    found, expected = [], []
    for change in (1, 1.3):
        latent = Latent(start.values * change, start.effects * change, start.noise * change)
        slope, draws = side.log_density(state, latent), side.draws(state, latent, rng)
        own = dense.by_trial(model, draws["trial_parameter"][1])
        sigma, x, _ = dense.covariance(model, [0, 0], own)
        means, scale = (
            x[:, : len(model.trials.names)],
            [own[t, "scale"] for t in model.trials.names],
        )
        effects = np.r_[latent.values[1], latent.effects[1], state.others[1]] * size
        errors = model.trials.values - means @ scale * (model.trials.loadings @ effects)
        inverse = np.linalg.inv(sigma)
        among = means.T @ inverse @ means
        solved = (inverse - inverse @ means @ np.linalg.solve(among, means.T @ inverse)) @ errors
        logs = np.linalg.slogdet(sigma)[1] + np.linalg.slogdet(among)[1]
        prior = model.trial_variables
        squares = draws.get("trial_deviation", np.zeros((2, 0)))[1] ** 2
        term = np.nonzero((prior.has & prior.pooled)[:, prior.pooled])[1]
        spreads = draws.get("trial_dispersion", np.zeros((2, 0)))[1][term]
        centres = np.log(draws.get("trial_centre", np.ones((2, 0)))[1])
        z = (centres - (prior.medians + prior.log_units)[~prior.pinned]) / prior.doubts[
            ~prior.pinned
        ]
        expected.append(
            -(logs + errors @ solved + z @ z + 5 * np.log1p(squares / spreads / 4).sum()) / 2
        )
        found.append(slope.log_density[1])
        slopes = size * (means @ scale * solved) @ model.trials.loadings
        np.testing.assert_allclose(slope.values[1], slopes[: latent.values.shape[1]], atol=1e-6)
    assert np.diff(found) == pytest.approx(np.diff(expected), abs=1e-5)


@pytest.mark.parametrize("replicated", [0, 8])
def test_a_nearly_full_grid_is_solved_as_a_dense_field_is(replicated, monkeypatch):
    """Two trials of unlike shapes, with empty places, a missing row and blocks."""
    monkeypatch.setattr("bayesgp.solvers.trials.gridded._WIDEST", 0.5)
    sim = bgp.simulate(130, 42, environments=2, columns=14, block_size=13, trend=1, seed=1)
    plots = sim.phenotypes.drop(index=[7, 50]).assign(row=lambda t: t["row"] + (t["row"] > 4))
    plots = plots[(plots["environment"] == "E1") | (plots["row"] < 11) & (plots["column"] < 14)]
    checks = plots["line"].to_numpy()[[20, 21] * (replicated // 2)]
    plots.loc[plots.index[:replicated], "line"] = checks
    trials = bgp.Model(bgp.Dataset(sim.genotypes, plots, sim.markers), TRAIT, "G").trials
    (group,), rng = gridded_groups(trials, [0, 1]), np.random.default_rng(0)
    ratios = rng.lognormal(size=(2, 3, 2, len(trials.terms)))
    ratios[..., 0] = 1
    ratios[1, 0] = ratios[0, 0]  # one chain's parts can stay
    right = rng.normal(size=(len(plots), 3))
    found = group.factorise(ratios[1], [group.factorise(ratios[0], [])])
    solved, means = found.solve(right), np.array(found.means(right))
    for turn, number in enumerate(group.numbers):
        own = trials.trial[group.rows] == number
        field = TrendedTrial(trials, number, ratios[1, 0, turn]).factorise(ratios[1][:, [turn]], [])
        np.testing.assert_allclose(found.determinant[[turn]], field.determinant)
        np.testing.assert_allclose(solved[own], field.solve(right[own]), atol=1e-9)
        np.testing.assert_allclose(means[:, [turn]], field.means(right[own]))
    single = gridded_groups(trials, [0, 1], np.float32)[0].factorise(ratios[1], [])
    np.testing.assert_allclose(single.determinant, found.determinant, atol=1e-3)
    np.testing.assert_allclose(right.T @ single.solve(right), right.T @ solved, atol=1e-3)


@pytest.mark.parametrize("free", [False, True])
def test_the_steps_keep_the_prior_when_records_are_drawn_afresh(free):
    """Geweke's test: a step on records that the state itself gave must leave the prior in place.
    If they are `free`, the noise variances move too, under a log-normal prior."""
    model, rng, chains = (
        model_of("mixed", plots=simulated("mixed")[1].iloc[:60]),
        np.random.default_rng(0),
        300,
    )
    side, of = TrialSide(model), model.trial_variables
    state, latent = side.start(chains, rng)
    latent = replace(latent, noise=rng.lognormal(-1, 0.2, latent.noise.shape))
    dispersions = of.firmness * of.spreads**2 / rng.chisquare(of.firmness, (chains, len(of.terms)))
    deviations = (
        np.sqrt(dispersions[:, None]) * rng.standard_t(4, (chains, *of.has.shape)) * of.pooled
    )
    centres = of.medians + of.doubts * rng.standard_normal(dispersions.shape)
    centres[:, of.pinned] = np.c_[np.log(latent.noise[:, ::-1]), np.zeros(chains)]
    centres -= of.pinned * (of.typical @ deviations)
    common = centres[:, None] + deviations
    whole = np.hstack(
        [common + of.powers * common[..., -1:], np.where(of.pooled, centres, of.medians)[:, None]]
    )
    variance = np.exp(of.others[0] + of.others[1] * rng.standard_normal(chains))
    others = np.sqrt(variance[:, None]) * rng.standard_normal(state.others.shape)
    state = type(state)(whole - side._shift(latent.noise), dispersions, others, variance)

    def summary(state):
        draws = side.draws(state, latent, rng)
        names = "trial_parameter", "trial_centre", "trial_dispersion", "ungenotyped_variance"
        return np.log(np.column_stack([draws[name] for name in names] + [latent.noise] * free))

    def prior(changes):
        return -np.vecdot(changes, np.log(latent.noise) + 1 + changes / 2) / 0.2**2

    before = summary(state)
    for _ in range(8):
        at = side._at(state, latent)[0]
        side._errors.values = at.scales * side._predictor(state, latent) + sum(at.draw(rng))
        state, changes = side.step_with_noise(state, latent, prior if free else None, rng)
        latent = replace(latent, noise=latent.noise * np.exp(changes))
    after, centre = summary(state), np.median(before, axis=0)
    assert (after != before).mean() > 0.9
    for change in (after - before, abs(after - centre) - abs(before - centre)):
        assert (abs(change.mean(axis=0)) < 4 * change.std(axis=0) / np.sqrt(chains)).all()


def test_effects_are_drawn_as_in_the_dense_model():
    model = model_of("mixed", weights="w")
    estimates, draw = at_mode(model)
    rng, given = np.random.default_rng(0), {k: np.array([v] * 200) for k, v in draw.items()}
    draws = given | draw_effects(model, given, rng)
    means, errors, _ = dense.line_values(model, *estimates)
    sds, total = np.sqrt(errors.diagonal()), draws["values"][:, -1]
    assert abs((total.mean(axis=0) - means) / sds).max() < 4 / np.sqrt(200)
    np.testing.assert_allclose(total.std(axis=0), sds, rtol=4 / np.sqrt(2 * 200))


@pytest.mark.parametrize("kind", ["blocks", "mixed"])
def test_lines_are_left_out_as_in_the_dense_model(kind):
    model = weighted(kind)
    estimates, draw = at_mode(model)
    given = {name: np.array([value]) for name, value in draw.items()}
    found = line_by_line(model, given, np.random.default_rng(0))["pointwise"][0]
    projection = dense.solve(model, *dense.covariance(model, *estimates)[:2])[0]
    projected, expected = projection @ model.trials.values, []
    for rows in model.records.table.groupby("line").indices.values():
        block, own = projection[np.ix_(rows, rows)], projected[rows]
        expected.append(
            (np.linalg.slogdet(block / 2 / np.pi)[1] - own @ np.linalg.solve(block, own)) / 2
        )
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_the_pymc_model_has_the_prior_and_the_likelihood_that_nuts_takes():
    from bayesgp.graphs import interpreted

    model = weighted("mixed")
    prior, rng = WholePrior(model), np.random.default_rng(0)
    points = prior.start + 0.2 * rng.standard_normal((2, len(prior.start)))
    log_priors, psis = prior(points)
    named = prior.draws(points) | model.full_prior.named(points[:, :4])
    with interpreted():
        pymc = model.to_pymc()
        own = [variable for variable in pymc.free_RVs if variable.name.startswith(("trial", "ung"))]
        density, found = pymc.compile_logp([*own, pymc["y"]]), []
        for draw in range(2):
            values = {}
            for variable in pymc.free_RVs:
                own, transform = named[variable.name][draw], pymc.rvs_to_transforms[variable]
                free = transform.forward(own, *variable.owner.inputs).eval() if transform else own
                values[pymc.rvs_to_values[variable].name] = free
            found.append(density(values))
    expected = log_priors - model.full_prior(points[:, :4])[0] + prior.marginal.loglik_shift
    np.testing.assert_allclose(
        found, expected + np.array([*map(prior.marginal.value, psis)]), atol=1e-6
    )
    np.testing.assert_allclose(prior.points(named), points, atol=1e-9)


@pytest.mark.slow
def test_the_evidence_is_that_of_importance_sampling():
    model, rng = model_of("plain"), np.random.default_rng(0)
    prior = WholePrior(model)
    mode = find_mode(prior, prior.marginal)
    law = stats.multivariate_t(mode.point, mode.root @ mode.root.T, df=6)
    log_priors, psis = prior(points := law.rvs(600, rng))
    logs = log_priors + np.array([*map(prior.marginal.value, psis)]) - law.logpdf(points)
    weights = np.exp(logs - logs.max())
    expected = np.log(weights.mean()) + logs.max() + prior.marginal.loglik_shift
    (row,) = (
        bgp.compare(model, "G,GxG", no_line_effect=True, ess=100)
        .comparison.query("model == 'G'")
        .itertuples()
    )
    error = np.hypot(row.log_evidence_se, stats.sem(weights) / weights.mean())
    assert abs(row.log_evidence - expected) < 4 * error < 1


@pytest.mark.parametrize("plots", [None, 45])
def test_the_chains_give_the_posterior_of_importance_sampling(plots, monkeypatch):
    """With the proposals that poor mixing would bring. Few `plots` leave the noise pinned."""
    monkeypatch.setattr("bayesgp.inference.latent.warm_up._POOR", 1.0)
    model = model_of("plain", plots=simulated("plain")[1].query("environment < 'E3'")[:plots])
    rng, prior = np.random.default_rng(0), WholePrior(model)
    chains = TrialPosterior(model, rng).variances(Settings(ess=600))
    drawn = prior.points(pooled(chains))
    law = stats.multivariate_t(drawn.mean(axis=0), np.cov(drawn.T), df=6, seed=rng)
    points = law.rvs(1500)
    log_priors, psis = prior(points)
    weights = softmax(log_priors - law.logpdf(points) + [*map(prior.marginal.value, psis)])
    for power in (1, 2):
        own, theirs = (((each - drawn.mean(axis=0)) ** power)[:, :2] for each in (drawn, points))
        mean = weights @ theirs
        errors = np.sqrt(weights**2 @ (theirs - mean) ** 2 + own.var(axis=0) / 600)
        assert (abs(own.mean(axis=0) - mean) < 4 * errors).all()


def test_the_warm_up_stays_near_reml():
    plots = simulated("blocks")[1].drop(columns=["rep", "block"])
    sampler = TrialPosterior(model := model_of("blocks", plots=plots), np.random.default_rng(0))
    prior, mode = sampler._latent._warm_up._prior, trial_mode(model)
    (start,) = prior(prior.start[None])[1]
    assert (abs(start - mode.theta) < np.sqrt(mode.covariance.diagonal())).all()


def test_nuts_takes_over_where_the_latent_sampler_fails(monkeypatch):
    def fails(*_):
        raise bgp.ConvergenceError("stuck")

    monkeypatch.setattr(LatentPosterior, "everything", fails)
    monkeypatch.setattr(TrialPosterior, "_by_nuts", lambda *_: Chains({}))  # it takes 20 s
    posterior = TrialPosterior(model_of("plain"), np.random.default_rng(0))
    assert posterior.everything(Settings()).info["moved_to_nuts"]
    for stated in (Settings(most_draws=500), Settings("tuned")):
        with pytest.raises(bgp.ConvergenceError, match="stuck"):
            posterior.everything(stated)


@pytest.mark.slow
def test_unequal_trials_are_calibrated():
    result = bgp.calibrate(model_of("plain"), simulations=20, ess=100, progress=False)
    assert result.passed
    assert set(result.uniformity["quantity"].str.partition("[")[0]) >= {"G", "trial_scale"}


def test_the_latent_pymc_model_has_the_dense_covariance():
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt
    from pytensor.graph.replace import clone_replace

    from bayesgp.graphs import interpreted

    model = weighted("mixed")
    with interpreted():
        pymc = model.to_pymc(latent=True)
        noise = [own for own in pymc.free_RVs if own.name.endswith("_standard")]
        rest = [own for own in pymc.free_RVs if own not in noise]
        given = dict(zip(rest, map(pt.constant, pm.draw(rest, random_seed=2)), strict=True))
        names = "predictor", "sigma", "variance", "trial_parameter", "ungenotyped_variance"
        inputs = [own.type() for own in noise]
        swaps = given | dict(zip(noise, inputs, strict=True))
        outputs = clone_replace([pymc[name] for name in names], swaps, rebuild_strict=False)
        evaluate = pytensor.function(inputs, outputs)
        zeros = [np.zeros(own.shape.eval()) for own in noise]
    mean, sds, variances, values, others = evaluate(*zeros)
    probes, sizes = [], [own.size for own in zeros]
    for row in np.eye(sum(sizes))[sizes[0] :]:  # the first are the fixed effects'
        parts = np.split(row, np.cumsum(sizes)[:-1])
        probes.append(
            evaluate(*(p.reshape(z.shape) for p, z in zip(parts, zeros, strict=True)))[0] - mean
        )
    sigma = dense.covariance(model, variances, dense.by_trial(model, values), others)[0]
    np.testing.assert_allclose(np.transpose(probes) @ probes + np.diag(sds**2), sigma, atol=1e-7)


def test_a_fit_has_scales_of_geometric_mean_one_and_reopens(tmp_path):
    fit = fitted()
    np.testing.assert_allclose(np.log(fit.draws("trial_scale")).mean(axis=1), 0, atol=1e-9)
    typical = np.exp(np.log(fit.draws("trial_residual")).mean(axis=1))
    np.testing.assert_allclose(typical, fit.draws("variance")[:, -1])
    assert np.corrcoef(fit.lines("total")["mean"], fit.reml.blups())[0, 1] > 0.99
    fit.save(tmp_path / "fit")
    again = bgp.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(again.field(), fit.field())
    assert len(pd.read_csv(tmp_path / "fit" / "field.csv")) == len(simulated("blocks")[1])
    assert len(pd.read_csv(tmp_path / "fit" / "ungenotyped.csv")) == 3
    assert "scale[E2]" in set(pd.read_csv(tmp_path / "fit" / "parameters.csv")["name"])
    assert "and the residual SDs from" in (tmp_path / "fit" / "report.html").read_text()
    new = again.posterior_predictive().stack(sample=("chain", "draw"))
    trial = fit.model.layout.environment
    assert (
        new.std("sample").values > 0.9 * np.sqrt(fit.trials()["residual"].to_numpy())[trial]
    ).all()
    assert np.corrcoef(new.mean("sample"), fit.model.y)[0, 1] > 0.7


@pytest.mark.parametrize(
    "options",
    [
        {"pool_replicates": True},
        {"residual_by_environment": True},
        {"residual_by_environment": False},
    ],
)
def test_a_stated_residual_keeps_the_plain_model(options):
    model = model_of("mixed", **options)
    assert model.marginal
    assert model.records.ungenotyped is None
    assert any("set aside" in note.message for note in model.notes)


def test_one_trial_with_no_design_keeps_the_plain_model():
    assert model_of("plain", environment="E1").marginal
    plots = simulated("one field")[1].drop(columns=["rep", "block"])
    assert model_of("one field", plots=plots, spatial="none").marginal
    assert "trend" in model_of("one field", plots=plots).trials.terms
    blocks = model_of("one field", spatial="none")
    assert blocks.trials.terms == ["residual", "line_by_environment", "replicate", "block"]
    with pytest.raises(bgp.InputError, match="spatial model"):
        model_of("plain", spatial="ar1")


def test_blocks_that_the_user_fits_are_not_fitted_twice():
    assert "replicate" not in model_of("blocks", factors="rep").trials.terms
    own = model_of("blocks", terms=[Independent("environment", "rep", "block")])
    assert "block" not in own.trials.terms
    assert "replicate" in own.trials.terms


def test_a_false_zero_of_a_check_is_set_aside():
    plots = simulated("blocks")[1]
    row = plots.index[plots["line"] == "L01"][0]
    model = model_of(
        "blocks", plots=plots.assign(**{TRAIT: plots[TRAIT].mask(plots.index == row, 0)})
    )
    assert len(model.trials.table) == len(plots) - 1
    assert any("lines without genotypes, zeros" in note.message for note in model.notes)


def test_a_trial_in_another_unit_changes_little_but_its_scale():
    sim = bgp.simulate(80, 210, environments=4, replicates=2, seed=5)
    plots = sim.phenotypes
    stretched = plots[TRAIT].mask(plots["environment"] == "E1", 50 + 5 * (plots[TRAIT] - 50))
    first, second = (
        bgp.Model(bgp.Dataset(sim.genotypes, own, sim.markers), TRAIT, "G").reml()
        for own in (plots, plots.assign(**{TRAIT: stretched}))
    )
    ratios = second.trial_tables.environments["scale"] / first.trial_tables.environments["scale"]
    np.testing.assert_allclose(ratios, np.array([5, 1, 1, 1]) / 5**0.25, rtol=0.08)
    assert second.heritability == pytest.approx(first.heritability, abs=0.02)
    by_blues = bgp.blues(plots.assign(**{TRAIT: stretched}), TRAIT).heritability["heritability"][0]
    assert by_blues == pytest.approx(second.heritability, abs=0.05)
    assert np.corrcoef(first.blups(), second.blups())[0, 1] > 0.999


def test_a_shifted_plot_list_is_flagged_and_does_not_shrink_the_lines():
    sim = bgp.simulate(80, 210, environments=4, replicates=2, seed=5)
    plots = sim.phenotypes.copy()
    own = plots["environment"] == "E2"
    plots.loc[own, TRAIT] = np.random.default_rng(0).permutation(plots.loc[own, TRAIT])
    sound, faulty = (
        bgp.Model(bgp.Dataset(sim.genotypes, table, sim.markers), TRAIT, "G").reml()
        for table in (plots[~own], plots)
    )
    table = faulty.trial_tables.environments
    assert (
        (table["flag"] != "").tolist()
        == (~table["typical"]).tolist()
        == [False, True, False, False]
    )
    assert faulty.blups().std() == pytest.approx(sound.blups().std(), rel=0.03)
