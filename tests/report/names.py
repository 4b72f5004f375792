"""Names with markup, mathematics, template syntax and other scripts in them."""

TRAIT = "<i>yield</i> $\\x$ & {{7*7}} 产量"
GENE = "_Rht<u>$D1$"


def awkward(names):
    return "_<u>$\\" + names + "$\"'é"
