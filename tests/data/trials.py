"""A small series of replicated trials, for the tests of phenotype files and screens."""

from itertools import product

import numpy as np
import pandas as pd

from bayesgp.io.phenotypes import read_phenotypes

LEVELS = {"Lund_2021": 3, "Gent_2021": 2.6, "Lund_2022": 6.5, "Gent_2022": 6}


def trials(seed=0, lines=30):
    """`y` in t/ha, on every line in two replicates of four site-years."""
    random = np.random.default_rng(seed)
    rows = [
        (f"L{line}", name, name[5:], name[:4], rep)
        for name, rep, line in product(LEVELS, (1, 2), range(lines))
    ]
    table = pd.DataFrame(rows, columns=["line", "environment", "year", "location", "rep"])
    genetic = np.tile(random.normal(0, 0.25, lines), 8)
    noise = random.normal(0, 0.25, len(table))
    return table.assign(y=(table["environment"].map(LEVELS) + genetic + noise).round(3))


def records_of(source, **options):
    return read_phenotypes(source, **options).records("y")


def by_trial(records):
    """The lines and values of each environment, whatever it is called."""
    groups = records.table.groupby("environment")[["line", "value"]]
    return sorted(sorted(group.itertuples(False, None)) for _, group in groups)
