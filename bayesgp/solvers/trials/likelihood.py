"""The restricted likelihood of a model of trials, in all its parameters.

Brought to the common scale, the plots follow y = Zx + Mb + e, with e ~ N(0, R). x has the kernel
terms' covariance K. b holds the fixed effects, and the random ones that R leaves out, whose
precision is the diagonal Λ. As in `solvers.dense`, with Q = Z'R⁻¹Z, B = Q⁻¹Z'R⁻¹[M y] and
V = K + Q⁻¹,

    [M y]'Σ⁻¹[M y] = [M y]'R⁻¹[M y] - B'QB + B'V⁻¹B,      S = M'Σ⁻¹M + Λ,
    -2 log L = log|R| + log|Q| + log|V| + log|S| - log|Λ| + y'Py + 2 Σ (n_t - 1) log s_t + constant.

Q is diagonal unless some trial has a trend. A thin kernel is used as such only if it is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from scipy import sparse

from bayesgp.limits import require_memory
from bayesgp.linalg.frontal import invert
from bayesgp.linalg.matrices import root_rows
from bayesgp.linalg.packed import Packed
from bayesgp.model.definition import Definition
from bayesgp.model.trials import LEAST_VARIANCE, Trials
from bayesgp.solvers.dense import DenseLikelihood, Solution
from bayesgp.solvers.reduced import ReducedRecords
from bayesgp.solvers.trials.noise import TrialNoise
from bayesgp.solvers.units import Factor, PackedFactor, ThinFactor, ThinKernel

_STEP = 1e-4
_AT_ONCE = 2**22  # numbers


class TrialLikelihood:
    """ψ holds the kernel terms' variances, and then logs: of the covariances' parameters on the
    common scale (`places`, trials × terms), of the `scales`, and of the variance of any `others`,
    the ungenotyped lines. Last is the `point` of any parameters of the kernels.

    The effects are the units, the `fixed` columns, the ungenotyped lines, the trials' means and
    then the blocks. `variance_of` has the place in ψ of each one's log variance, or -1.
    """

    def __init__(self, model: Definition) -> None:
        self.trials = trials = cast(Trials, model.trials)
        self.layout, self.parameters = model.layout, model.parameters
        self.units = len(model.layout.unit_line)
        self.count, self.thin = len(self.layout.kernel_terms), None
        if self.layout.thin and not trials.with_trend.any():
            self.thin = ThinKernel(self.layout.terms[0].kernel, self.layout.unit_line)
        kernels, count, others = self.count, len(trials.names), len(trials.ungenotyped)
        self.places = kernels - 1 + trials.has.cumsum().reshape(trials.has.shape)
        self.scales = self.places.max() + 1 + np.arange(count)
        self.others = self.scales[-1] + bool(others)
        self.size = self.others + 1 + (len(self.parameters.start) if self.parameters else 0)
        self.point = np.arange(self.others + 1, self.size)
        loadings, (blocks, trial_and_term) = trials.loadings, trials.blocks
        self.design = sparse.hstack([loadings, trials.sums.T, blocks], format="csr")
        self.bordered = sparse.hstack([self.design, np.ones((len(trials.trial), 1))], "csr")  # by y
        self.bordered.sort_indices()
        self.fixed = self.units + np.arange(trials.fixed.shape[1])
        self.means = loadings.shape[1] + np.arange(count)
        self.variance_of = np.full(self.design.shape[1], -1)
        self.variance_of[self.means[0] - others : self.means[0]] = self.others
        self.variance_of[self.means[-1] + 1 :] = self.places[*trial_and_term]
        self.deviations = trials.deviations(model.variance_unit)
        self.df = len(self.deviations) - len(self.fixed) - count
        fixed = self.design[:, np.r_[self.means, self.fixed]]
        self.constant = self.df * np.log(2 * np.pi)
        self.constant -= np.linalg.slogdet((fixed.T @ fixed).toarray())[1]
        fields = np.bincount(trials.trial)[trials.with_trend]
        effects = len(self.variance_of)
        wide = 2 * (effects - self.units + self.size) if self.thin else effects
        require_memory(
            8 * ((4 + 4 * bool(fields.size)) * effects * wide + int(fields @ fields)),
            f"a model of trials with {effects:,} effects",
            "Without the trends it needs far less: give --spatial none."
            if self.layout.thin and fields.size
            else "Fit the result of `blues`, or give --no-residual-by-environment.",
        )

    @cached_property
    def stack(self) -> np.ndarray:
        """The packed kernels."""
        return self.layout.stack()

    @cached_property
    def packed(self) -> Packed:
        """Their form."""
        return Packed(self.units)

    def factorise(self, psi: np.ndarray, errors: np.ndarray) -> Factor:
        """V, given Q⁻¹ or its diagonal."""
        if self.thin:
            return ThinFactor(self.thin, psi[:1], errors)
        return PackedFactor(self.kernels(psi[self.point]), self.packed, psi[: self.count], errors)

    def solve(self, psi: np.ndarray) -> "SolvedTrials":
        """The model solved at `psi`. Raises `LinAlgError` where that cannot be done."""
        return SolvedTrials(self, psi)

    def by_trial(self, psi: np.ndarray) -> np.ndarray:
        """Trials × (terms, and the scale) of the logs on the trials' own scales, for rows of ψ or
        of changes in it."""
        trials, scales = self.trials, psi[..., self.scales, None]
        own = trials.has * (psi[..., self.places] + trials.powers * scales)
        return np.concatenate([own, scales], axis=-1)

    def kernels(self, point: np.ndarray) -> np.ndarray:
        """The packed kernels at a `point` of their parameters."""
        if not self.parameters:
            return self.stack
        return self.layout.at(self.parameters.values(point)).stack(known=self.stack)


class SolvedTrials:
    """`theta` is ψ, `effects` has their BLUPs, and `projected` is Py on the common scale.
    `derivatives` also finds the effects' `error_variances`."""

    error_variances: np.ndarray

    def __init__(self, likelihood: TrialLikelihood, psi: np.ndarray) -> None:
        self.likelihood, self.theta, trials = likelihood, psi, likelihood.trials
        design, n = likelihood.design, likelihood.units
        logs, log_scales = psi[likelihood.places], psi[likelihood.scales]
        self.noise, self._plots = TrialNoise(trials, logs), np.bincount(trials.trial)
        self.values = likelihood.deviations * np.exp(-log_scales)[trials.trial]
        data = likelihood.bordered.copy()
        data.data[data.indptr[1:] - 1] = self.values
        self._among, self._across, self._rest = self.noise.in_blocks(data, n)
        random = likelihood.variance_of >= 0
        self._prior = random * np.exp(-psi[likelihood.variance_of])  # Λ
        self._floor = LEAST_VARIANCE * self._plots * np.exp(-logs[:, 0] - 2 * log_scales)

        if isinstance(self._among, np.ndarray):
            self._errors, determinant = invert(self._among)  # Q⁻¹
            self.factor = likelihood.factorise(psi, self._errors)
        else:
            precision = self._among.diagonal()
            self._errors, determinant = sparse.diags_array(1 / precision), np.log(precision).sum()
            self.factor = likelihood.factorise(psi, 1 / precision)
        determinant += self.factor.determinant + self.noise.determinant
        self._means = self._errors @ self._across  # B
        white = self.factor.whiten(self._means.T)
        self._solved = self.factor.finish(white).T
        products = self._rest + white @ white.T - self._means.T @ self._across
        root = np.linalg.cholesky(products[:-1, :-1] + np.diag(self._prior[n:]))
        self._root = np.linalg.inv(root).T  # S⁻¹ is this times its transpose
        mixing = np.append(-self._root @ (products[:-1, -1] @ self._root), 1)
        self._dual = self._solved @ mixing  # Z'Py
        self.effects = np.append(self._means @ mixing - self._errors @ self._dual, -mixing[:-1])
        self.residuals = self.values - design @ self.effects
        self.projected = self.noise.solve(self.residuals[:, None])[:, 0]
        determinant += 2 * np.log(root.diagonal()).sum() - np.log(self._prior[random]).sum()
        between = mixing @ white  # not x'Z'Py, which would pass on a thin factor's rounding
        quadratic = self.residuals @ self.projected + between @ between
        quadratic -= self._dual @ (self._errors @ self._dual)
        quadratic += self._prior @ self.effects**2 + self._floor.sum()
        jacobian = 2 * (self._plots - 1) @ log_scales
        self.loglik = -0.5 * (determinant + quadratic + jacobian + likelihood.constant)
        if not np.isfinite(self.loglik):
            raise np.linalg.LinAlgError("the covariance overflows")

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of log L in ψ, and the average information W'PW / 2.

        A parameter's working variate Σ_l P y is w + [Z M]a, with w in one trial. As a covariance
        of the effects given the records, C = (own among the units) + HH', and P = R⁻¹ - R⁻¹·C·R⁻¹.
        """
        model, trials, psi = self.likelihood, self.likelihood.trials, self.theta
        n, kernels, trial, errors = model.units, model.count, trials.trial, self._errors
        inverse, of_kernels, moved = self.factor.slopes(self._dual, self._gain, self._by_point())
        own, shared = self._effect_covariance(inverse)
        self.error_variances = np.vecdot(shared, shared)
        self.error_variances[:n] += own.diagonal() if own.ndim > 1 else own
        traces, moves = self.noise.scores(self.projected, model.design, shared, own)

        gradient, a = np.zeros(model.size), np.zeros((len(self.effects), model.size))
        places = np.r_[:kernels, model.point]
        a[:n, places], gradient[places] = moved.T, moved @ self._dual - of_kernels
        by_trial = trials.sums
        gradient[model.places[trials.has]] = (by_trial @ (moves.T * self.projected).T - traces)[
            trials.has
        ]
        random = np.flatnonzero(model.variance_of >= 0)
        squares = self._prior * (self.effects**2 + self.error_variances)
        gradient += np.bincount(model.variance_of[random], squares[random] - 1, model.size)
        a[random, model.variance_of[random]] = self.effects[random]
        gradient[model.scales] = 2 * (by_trial @ (self.values * self.projected) - self._plots + 1)
        sums = (by_trial * self.projected @ model.design).toarray().T
        a[:n, model.scales] = self.factor.signal(psi[:kernels], sums[:n].T).T
        a[np.ix_(random, model.scales)] = sums[random] / self._prior[random, None]

        entries = np.c_[moves, self.values + self.residuals]
        columns = np.c_[model.places, model.scales][trial]
        starts = np.arange(0, entries.size + 1, entries.shape[1])
        w = sparse.csr_array((entries.ravel(), columns.ravel(), starts), (len(trial), model.size))
        b, among = np.vsplit(
            self.noise.products(sparse.hstack([model.design, w], "csr"), w), [len(a)]
        )
        among += a.T @ b
        b[:n] += self._among @ a[:n] + self._across[:, :-1] @ a[n:]
        b[n:] += self._across[:, :-1].T @ a[:n] + self._rest[:-1, :-1] @ a[n:]
        means = errors @ b[:n]
        white, mixed = self.factor.whiten(means.T), b.T @ shared
        information = among + b.T @ a - b[:n].T @ means + white @ white.T - mixed @ mixed.T

        floor = np.zeros((len(self._floor), model.size))
        for places, power in ((model.places[:, 0], 1), (model.scales, 2)):
            floor[np.arange(len(places)), places] = power
        information += floor.T * self._floor @ floor
        return (gradient + self._floor @ floor) / 2, (information + information.T) / 4

    def draw(
        self, simulated: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A draw of the effects, and V⁻¹(data - simulated data), given a `simulated` x."""
        n, errors = self.likelihood.units, self._errors
        rest = self.effects[n:] + self._root @ rng.standard_normal(len(self._root))
        root = np.linalg.cholesky(errors) if isinstance(errors, np.ndarray) else errors.sqrt()
        noisy = self._means @ np.append(-rest, 1) - root @ rng.standard_normal(n)
        dual = self.factor.finish(self.factor.whiten((noisy - simulated)[None]))[0]
        return np.append(noisy - errors @ dual, rest), dual

    def precision(self) -> np.ndarray:
        """That of the units and the fixed columns, with the means and the blocks integrated out."""
        model = self.likelihood
        return self._absorbed(
            np.r_[: model.units, model.fixed], np.r_[model.means[0] : len(self.effects)]
        )

    def in_parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """That precision as the units' diagonal, their products with the fixed columns and then
        with what is integrated out, and the precision among those."""
        model, n = self.likelihood, self.likelihood.units
        rest = np.r_[model.fixed, model.means[0] : len(self.effects)] - n
        inner = self._rest[np.ix_(rest, rest)] + np.diag(self._prior[n + rest])
        return self._among.diagonal(), self._across[:, rest], inner

    def held(self, offsets: np.ndarray) -> "HeldTrials":
        """With the fixed effects of `given_trials`."""
        model = self.likelihood
        columns = np.r_[model.means, model.fixed]
        sizes = np.append(np.exp(self.theta[model.scales]), np.ones(len(model.fixed)))
        beta, root = sizes * self.effects[columns] - offsets, self._root[columns - model.units]
        return HeldTrials(beta, sizes * root.T, self._dual, self._gain, self.factor)

    def given_trials(self, offsets: np.ndarray) -> "GivenTrials":
        """The likelihood with the trials' parameters held here. Its X has the trials' means, on
        their own scales, and then the fixed columns. Its y is less X times the `offsets`."""
        model, n = self.likelihood, self.likelihood.units
        columns, last = np.r_[model.means, model.fixed], len(self.effects)
        gram = self._absorbed(np.r_[:n, columns, last], np.flatnonzero(model.variance_of >= 0))
        recoding = np.diag(
            np.append(np.exp(-self.theta[model.scales]), np.ones(len(model.fixed) + 1))
        )
        recoding[:-1, -1] = -recoding.diagonal()[:-1] * offsets
        errors, across = invert(gram[:n, :n])[0], gram[:n, n:] @ recoding
        means = errors @ across
        within = root_rows(recoding.T @ gram[n:, n:] @ recoding - across.T @ means)
        data = sparse.csr_array(np.vstack([means, within]))
        count = np.r_[np.ones(n), np.full(len(within), (len(self.values) - n) / len(within))]
        rows = ReducedRecords(
            data, np.arange(n), np.zeros(len(count), int), np.ones((1, 1)), count, 0
        )
        return GivenTrials(
            rows,
            np.vstack(
                [model.kernels(self.theta[model.point]), model.packed.pack(errors - np.eye(n))]
            ),
        )

    def among(self, sets: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Py and, for each array of `sets` × plots, their blocks of P; on the trials' own
        scales."""
        model, n = self.likelihood, self.likelihood.units
        own, shared = self._effect_covariance(None)
        precision, shrink = (
            self.noise.inverse(),
            np.exp(-self.theta[model.scales])[model.trials.trial],
        )
        weights, blocks = precision @ model.design, []
        for every in sets:
            found = []
            for plots in np.array_split(every, min(len(every), 1 + every.size * n // _AT_ONCE)):
                rows = weights[plots.ravel()]
                units, shape = rows[:, :n], (*plots.shape, -1)
                left, white = (units @ own).reshape(shape), (rows @ shared).reshape(shape)
                block = left @ units.toarray().reshape(shape).mT + white @ white.mT
                pairs = np.broadcast_arrays(plots[:, :, None], plots[:, None])
                block = precision[pairs[0].ravel(), pairs[1].ravel()].reshape(block.shape) - block
                found.append(block * shrink[pairs[0]] * shrink[pairs[1]])
            blocks.append(np.concatenate(found))
        return self.projected * shrink, blocks

    @cached_property
    def _gain(self) -> np.ndarray:
        return (self._solved[:, :-1] @ self._root).T

    def _effect_covariance(self, inverse: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """C as its own part among the units, and H. Given the diagonal of V⁻¹, where Q is
        diagonal too, the first is only its diagonal."""
        errors = self._errors
        if isinstance(errors, np.ndarray) or (inverse is None and self.likelihood.thin):
            white = self.factor.whiten(
                errors if isinstance(errors, np.ndarray) else errors.toarray()
            )
            own = errors - white @ white.T
        elif inverse is None:
            whole = self.likelihood.packed.unpack(cast(PackedFactor, self.factor).inverse())
            own = errors - whole * np.outer(errors.diagonal(), errors.diagonal())
        else:
            own = errors.diagonal() - errors.diagonal() ** 2 * inverse
        through = (errors @ self._solved - self._means)[:, :-1]
        return own, np.vstack([through @ self._root, self._root])

    def _by_point(self) -> Iterator[np.ndarray]:
        """∂K/∂ψ for each of the kernels' parameters, packed. It is a difference."""
        model, variances = self.likelihood, self.theta[: self.likelihood.count]
        for step in _STEP * np.eye(len(model.point)):
            up, down = (model.kernels(self.theta[model.point] + way) for way in (step, -step))
            yield variances @ (up - down) / (2 * _STEP)

    def _absorbed(self, kept: np.ndarray, absorbed: np.ndarray) -> np.ndarray:
        """The cross-products of some columns of [Z M y], with some effects integrated out."""
        among = self._among if isinstance(self._among, np.ndarray) else self._among.toarray()
        gram = np.block([[among, self._across], [self._across.T, self._rest]])
        across = gram[np.ix_(absorbed, kept)]
        own = gram[np.ix_(absorbed, absorbed)] + np.diag(self._prior[absorbed])
        return gram[np.ix_(kept, kept)] - across.T @ np.linalg.solve(own, across)


@dataclass(frozen=True, eq=False)
class HeldTrials:
    """The parts of a `dense.Solution` that BLUPs need. The roots have a row for every effect but
    the units, and so allow for the blocks and the ungenotyped lines."""

    beta: np.ndarray
    beta_root: np.ndarray
    dual: np.ndarray
    gain: np.ndarray
    factor: Factor


class GivenTrials(DenseLikelihood):
    """Solves a model at its kernel terms' variances, with known errors in place of its noise. The
    stack ends with the errors' covariance, less the unit variance that the rows have."""

    def solve(self, theta: np.ndarray) -> Solution:
        return super().solve(np.append(theta[: len(self.stack) - 1], [1, 1]))
