"""Small fits that the tests of selection, crosses and chromosome values share."""

from functools import cache

import numpy as np

import bayesgp as bgp


@cache
def population():
    return bgp.simulate(
        90, 315, seed=4, traits=["yield", "height"], major_genes={"Rht": 0.2}, unphenotyped=10
    )


@cache
def fitted(trait="yield", model="ABD", **options):
    return bgp.Model(population().dataset(), trait, model, **options).sample(ess=300)


def inbred_progeny(first, second, markers, count, rng, selfings=0):
    """Dosages of doubled haploids made from the F1 of two inbred parents, or after some selfing."""
    same = markers["chromosome"].to_numpy()[1:] == markers["chromosome"].to_numpy()[:-1]
    gaps = np.where(same, np.diff(markers["position"]) / 100, np.inf)
    switch = np.append(0.5, (1 - np.exp(-2 * gaps)) / 2)

    def gametes(one, other):
        turns = np.logical_xor.accumulate(rng.random((count, len(switch))) < switch, axis=1)
        return np.where(turns, one, other)

    for _ in range(selfings):
        first, second = gametes(first, second), gametes(first, second)
    return gametes(first, second)
