"""Convergence measures. The tests hold them equal to ArviZ's, whose import takes as long as a fit.

R-hat and bulk ESS are those of Vehtari et al. (2021); each takes chains × draws × quantities.
"""

import numpy as np
from scipy.special import exprel, logsumexp, ndtri, softmax


def ess_bulk(draws: np.ndarray) -> np.ndarray:
    """The bulk effective sample size of each quantity, from chains × draws × quantities."""
    scores = _normal_scores(_split(draws))
    chains, length = scores.shape[:2]
    spectrum = np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * length, axis=1)
    covariance = np.fft.irfft(abs(spectrum) ** 2, axis=1)[:, :length].mean(axis=0) / length
    within = covariance[0] * length / (length - 1)
    pooled = covariance[0] + scores.mean(axis=1).var(axis=0, ddof=1)
    correlation = 1 - (within - covariance) / pooled
    correlation[0] = 1
    times = [_autocorrelation_time(column) for column in correlation.T]
    return chains * length / np.maximum(times, 1 / np.log10(chains * length))


def r_hat(draws: np.ndarray) -> np.ndarray:
    """The rank-normalised R-hat of each quantity, from chains × draws × quantities."""
    halves = _split(draws)
    folded = abs(halves - np.median(halves, axis=(0, 1)))
    return np.maximum(_ratio(_normal_scores(halves)), _ratio(_normal_scores(folded)))


def nested_r_hat(states: np.ndarray) -> np.ndarray:
    """For groups × chains × quantities, one state from each chain, where a group's chains shared
    a start (Margossian et al. 2024). It measures how much of the start is remembered."""
    return np.sqrt(1 + states.mean(axis=1).var(axis=0, ddof=1) / states.var(axis=1, ddof=1).mean(0))


def pareto_k(log_weights: np.ndarray) -> float:
    """The shape of the weights' upper tail, by the estimate of Zhang and Stephens (2009)."""
    size = int(min(len(log_weights) / 5, 3 * np.sqrt(len(log_weights))))
    top = np.exp(np.sort(log_weights)[-size - 1 :] - log_weights.max())
    if top[int(size / 4 + 0.5)] <= top[0]:
        return np.inf if top[0] < 0.5 else 0.0
    return float(_fit_pareto(top[None, 1:] - top[0])[0][0])


def smoothed_weights(log_weights: np.ndarray, efficiency: float) -> tuple[np.ndarray, np.ndarray]:
    """Pareto-smoothed log weights (Vehtari et al. 2024) for quantities × draws, and each row's k.

    The largest weights give way to the quantiles of a Pareto distribution that is fitted to them.
    `efficiency` is the ESS over the draws. A tail with too many ties is kept, and has no k.
    """
    count, order = log_weights.shape[1], np.argsort(log_weights, axis=1)
    size = int(3 * np.sqrt(count / efficiency) if count * efficiency > 225 else count / 5)
    smoothed, k = log_weights - log_weights.max(axis=1, keepdims=True), np.full(len(order), np.nan)
    top = np.exp(np.take_along_axis(smoothed, order[:, -size - 1 :], axis=1))
    rows = np.flatnonzero(top[:, int(size / 4 + 0.5)] > top[:, 1])
    for some in np.array_split(rows, 1 + len(rows) * size // 2**12):
        k[some], scale = _fit_pareto(top[some, 1:] - top[some, :1])
        above = -np.log1p(-np.arange(0.5, size) / size)
        quantiles = top[some, :1] + scale[:, None] * above * exprel(k[some, None] * above)
        smoothed[some[:, None], order[some, -size:]] = np.log(np.minimum(quantiles, 1))
    return smoothed - logsumexp(smoothed, axis=1, keepdims=True), k


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape, shrunk toward 0.5, and the scale of each sorted row."""
    size = excess.shape[1]
    points, quartile = 30 + int(np.sqrt(size)), excess[:, [int(size / 4 + 0.5) - 1]]
    rates = (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile) + 1 / excess[:, -1:]
    shapes = np.log1p(-rates[:, :, None] * excess[:, None]).mean(axis=2)
    rate = np.vecdot(rates, softmax(size * (np.log(-rates / shapes) - shapes - 1), axis=1))
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (size * shape + 5) / (size + 10), -shape / rate


def _split(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    flat = draws.reshape(-1, draws.shape[2])
    ranks = np.empty(flat.shape)
    for j, column in enumerate(flat.T):
        _, place, ties = np.unique(column, return_inverse=True, return_counts=True)
        ranks[:, j] = (np.cumsum(ties) - (ties - 1) / 2)[place]
    return ndtri((ranks - 0.375) / (len(flat) + 0.25)).reshape(draws.shape)


def _ratio(scores: np.ndarray) -> np.ndarray:
    length = scores.shape[1]
    between = scores.mean(axis=1).var(axis=0, ddof=1)
    return np.sqrt(between / scores.var(axis=1, ddof=1).mean(axis=0) + (length - 1) / length)


def _autocorrelation_time(correlation: np.ndarray) -> float:
    """Geyer's initial monotone sequence."""
    pairs = correlation[: (len(correlation) - 1) // 2 * 2].reshape(-1, 2).sum(axis=1)
    stop = int(np.argmax(np.append(pairs[:-1], 0) <= 0))
    return 2 * np.minimum.accumulate(pairs[:stop]).sum() - 1 + max(correlation[2 * stop], 0)
