"""The models written out with records × records matrices, sharing no code with the package."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.stats import norm


class Dense:
    """`lines` are sorted by name. Records on other lines must not be in `phenotypes`."""

    def __init__(
        self, sim, model, *, phenotypes=None, pcs=0, fixed_markers=(), covariates=(), **more
    ):
        table = sim.phenotypes if phenotypes is None else phenotypes
        calls = sim.genotypes.set_index("line").sort_index().astype(float)
        calls = calls.loc[:, calls.var() > 0]
        self.lines, self.y = calls.index, table["grain_yield"].to_numpy()
        self.Z = (table["line"].to_numpy()[:, None] == self.lines.to_numpy()).astype(float)
        centred = (calls - calls.mean()).fillna(0)
        markers = centred[list(fixed_markers)].to_numpy()
        calls = calls.drop(columns=list(fixed_markers))
        W, p = centred[calls.columns].to_numpy(), calls.mean().to_numpy() / 2
        U, D, Vt = np.linalg.svd(W, full_matrices=False)
        Q = U[:, :pcs] * D[:pcs]
        raw, W = W, W - Q @ Vt[:pcs]
        self.W, self.markers = W, calls.columns
        chromosome = sim.markers.set_index("marker").loc[calls.columns, "chromosome"]
        label = chromosome if more.get("partition") else chromosome.str[-1]

        def additive(W, own=slice(None)):
            return W[:, own] @ W[:, own].T / (2 * p * (1 - p))[own].sum() + 0.01 * np.eye(len(W))

        def by_set(W):
            return {name: additive(W, (label == name).to_numpy()) for name in sorted(set(label))}

        self.additive = {"marker": W @ W.T} if model == "RRBLUP" else {"G": additive(W)}
        self.additive = by_set(W) if model.startswith("ABD") else self.additive
        E, self.epistatic = raw if more.get("uncorrected_epistasis") else W, {}
        if model == "GxG":
            self.epistatic["GxG"] = (
                additive(E) ** 2 - E**2 @ (E**2).T / (2 * p * (1 - p)).sum() ** 2
            )
        for order in (2, 3)[: (model == "ABDxABD") * (1 + more.get("three_way", 0))]:
            for names in combinations(K := by_set(E), order):
                self.epistatic["x".join(names)] = np.prod([K[name] for name in names], axis=0)
        self.kernels = self.additive | self.epistatic
        environments = pd.get_dummies(table["environment"]).to_numpy(float)
        self.C = np.hstack([Q, *[Q**2] * more.get("squared_pcs", 0), markers])
        self.X = np.hstack([self.Z @ self.C, environments, table[list(covariates)].to_numpy()])
        self.centre = self.Z.any(axis=0) / self.Z.any(axis=0).sum()
        same_line, same_place = self.Z @ self.Z.T, environments @ environments.T
        self.parts = {name: self.Z @ K @ self.Z.T for name, K in self.kernels.items()}
        if more.get("marker_by_environment"):
            self.parts["GxE"] = self.Z @ additive(W) @ self.Z.T * same_place
        if more.get("line_effect"):
            self.parts["line_effect"] = same_line
        if table.duplicated(["line", "environment"]).any() and not more.get("pool_replicates"):
            self.parts["line_by_environment"] = same_line * same_place
        error = np.diag(1 / table[more["weights"]]) if more.get("weights") else np.eye(len(table))
        if more.get("residual_by_environment"):
            for name in sorted(set(table["environment"])):
                self.parts[f"residual[{name}]"] = error * (table["environment"] == name).to_numpy()
        else:
            self.parts["residual"] = error

    def covariance(self, theta):
        return np.tensordot(theta, np.array(list(self.parts.values())), 1)

    def projection(self, theta):
        N = null_space(self.X.T)
        return N @ np.linalg.solve(N.T @ self.covariance(theta) @ N, N.T)

    def loglik(self, theta):
        N = null_space(self.X.T)
        V, z = N.T @ self.covariance(theta) @ N, N.T @ self.y
        return -(np.linalg.slogdet(2 * np.pi * V)[1] + z @ np.linalg.solve(V, z)) / 2

    def line_values(self, theta):
        """Each term's conditional mean and variance, as deviations from the phenotyped lines."""
        inverse = np.linalg.inv(self.covariance(theta))
        beta_covariance = np.linalg.inv(self.X.T @ inverse @ self.X)
        beta = beta_covariance @ self.X.T @ inverse @ self.y
        J = np.eye(len(self.lines)) - self.centre
        G = {name: t * K for t, (name, K) in zip(theta, self.kernels.items(), strict=False)}
        G |= {"additive": sum(G[name] for name in self.additive), "total": sum(G.values())}
        found = {}
        for name, prior in G.items():
            C = np.zeros((len(J), len(beta)))
            C[:, : self.C.shape[1]] = J @ self.C * (name in ("additive", "total"))
            k = J @ prior @ self.Z.T
            r = C - (gain := k @ inverse) @ self.X
            variance = J @ prior @ J.T - gain @ k.T + r @ beta_covariance @ r.T
            found[name] = gain @ self.y + r @ beta, np.diag(variance)
        return found

    def posterior(self, rng, count=6000, alpha=1.0):
        """Draws of θ with weights, under the default prior: the shares come from the prior itself,
        and the total from near its conditional."""
        N = null_space(self.X.T)
        z, parts = N.T @ self.y, np.array([N.T @ part @ N for part in self.parts.values()])
        genetic = rng.beta(1, 1, (count, 1))
        additive = rng.beta(2, 1, (count, 1)) if self.epistatic else 1
        groups = [(genetic * additive, [alpha] * len(self.additive))]
        groups += [(genetic * (1 - additive), [1] * len(self.epistatic))]
        groups += [(1 - genetic, [1] * (len(self.parts) - len(self.kernels)))]
        shares = np.hstack([share * rng.dirichlet(a, count) for share, a in groups if a])
        scales = [
            self.centre @ np.diag(K) - self.centre @ K @ self.centre for K in self.kernels.values()
        ]
        shares[:, : len(scales)] /= scales
        determinant, quadratic = np.empty((2, count))
        for i, share in enumerate(shares):
            bordered = np.block([[np.tensordot(share, parts, 1), z[:, None]], [z, 1e30]])
            root = np.linalg.cholesky(bordered)
            determinant[i], quadratic[i] = (
                2 * np.log(np.diag(root)[:-1]).sum(),
                (root[-1, :-1] ** 2).sum(),
            )
        proposal = norm(np.log(quadratic / len(z)), 1.2 * np.sqrt(2 / len(z)))
        total = proposal.rvs(random_state=rng)
        weight = norm(np.log(z @ z / len(z)), 1).logpdf(total) - proposal.logpdf(total)
        weight -= (len(z) * total + determinant + quadratic / np.exp(total)) / 2
        weight = np.exp(weight - weight.max())
        return np.exp(total)[:, None] * shares, weight / weight.sum()
