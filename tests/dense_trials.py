"""A model of trials in dense algebra, from its table of plots alone."""

import numpy as np
import pandas as pd


def covariance(model, variances, own, of_others=0.0):
    """Σ of all the plots, the scaled X, and each plot's covariance with the genotyped lines' total
    value. `own` maps (trial, term) to its value on the trial's scale."""
    plots, lines = model.trials.table, model.genome.lines
    scale = plots["environment"].map(lambda trial: own[trial, "scale"]).to_numpy()
    members = (plots["line"].to_numpy()[:, None] == lines.to_numpy()) * scale[:, None]
    terms = zip(model.layout.kernel_terms, variances, strict=False)
    kernel = sum(variance * term.kernel.matrix for term, variance in terms)
    unknown = scale * ~plots["line"].isin(lines).to_numpy()
    sigma = members @ kernel @ members.T + of_others * np.outer(unknown, unknown) * same(plots.line)
    for trial, rows in plots.groupby("environment").indices.items():
        values = {term: value for (name, term), value in own.items() if name == trial}
        sigma[np.ix_(rows, rows)] += field(plots.iloc[rows], values, model.trials.weight[rows])
    means = pd.get_dummies(plots["environment"]).to_numpy(float)
    return sigma, np.c_[means, scale[:, None] * model.trials.fixed.toarray()], members @ kernel


def field(plots, values, weight):
    """One trial's own covariance."""
    total = np.diag(values["residual"] / weight)
    total += values.get("line_by_environment", 0) * same(plots["line"])
    for term in values.keys() & {"replicate", "block", "row", "column"}:
        total += values[term] * (same(plots[term]) | np.eye(len(plots), dtype=bool))
    decay = 0
    for axis in (axis for axis in ("row", "column") if f"{axis}_range" in values):
        place = plots[axis].to_numpy(float)
        decay = decay + abs(place[:, None] - place) / values[f"{axis}_range"]
    trend = np.where(np.eye(len(plots)), 1, np.nan_to_num(np.exp(-decay)))
    return total + values.get("trend", 0) * trend


def same(column):
    return column.to_numpy()[:, None] == column.to_numpy()


def solve(model, sigma, x):
    """P, and the restricted log-likelihood."""
    y, inverse = model.trials.values, np.linalg.inv(sigma)
    among = x.T @ inverse @ x
    projection = inverse - inverse @ x @ np.linalg.solve(among, x.T @ inverse)
    plain = np.c_[x[:, : len(model.trials.names)], model.trials.fixed.toarray()]
    logs = np.linalg.slogdet(sigma)[1] + np.linalg.slogdet(among)[1]
    logs -= np.linalg.slogdet(plain.T @ plain)[1]
    return projection, -(logs + y @ projection @ y + (len(y) - len(among)) * np.log(2 * np.pi)) / 2


def by_trial(model, values):
    """A row of `trial_parameter` as the mapping that `covariance` takes."""
    labels = [label[:-1].partition("[") for label in model.trial_variables.labels["trial_term"]]
    return {(trial, term): value for (term, _, trial), value in zip(labels, values, strict=True)}


def line_values(model, variances, own, of_others=0.0):
    """The mean and the covariance of the lines' random values, as deviations, given all else; and
    the log-likelihood."""
    sigma, x, across = covariance(model, variances, own, of_others)
    (projection, loglik), centring = (
        solve(model, sigma, x),
        np.eye(across.shape[1]) - model.layout.centre,
    )
    terms = zip(model.layout.kernel_terms, variances, strict=False)
    prior = sum(variance * term.kernel.matrix for term, variance in terms)
    errors = prior - across.T @ projection @ across
    return (
        centring @ across.T @ projection @ model.trials.values,
        centring @ errors @ centring.T,
        loglik,
    )
