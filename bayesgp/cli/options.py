"""Single options that several commands take, each with its help."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

Out = Annotated[Path, Parameter(help="The folder for the results.")]
NoReport = Annotated[bool, Parameter(help="Do not write report.html.")]
Sampler = Annotated[
    Literal["auto", "tuned", "nuts"],
    Parameter(help="auto is the tuned sampler, and moves to NUTS if its proposals fail."),
]
Environments = Annotated[
    list[str] | None, Parameter(help="Use only this environment. Repeat the option for several.")
]
Spatial = Annotated[
    Literal["auto", "none"],
    Parameter(help="Whether to use the plots' rows and columns, with a trend over each field."),
]
ResidualByEnvironment = Annotated[
    bool | None,
    Parameter(
        negative="--no-residual-by-environment",
        help="A free residual variance for each environment or, with --no-, one for all. Either "
        "turns off the trials' own scales and layouts.",
    ),
]
KeepZeros = Annotated[bool, Parameter(help="Keep zeros that seem to mean 'not measured'.")]
KeepOutliers = Annotated[
    bool, Parameter(help="Keep records over 8 SD from the rest, and trials in odd units.")
]
KeepConstant = Annotated[
    bool, Parameter(help="Keep environments in which every value is the same.")
]
Fits = Annotated[
    list[Path],
    Parameter(help="What `fit` or `correlations` wrote. Give several fits to weigh their traits."),
]
TraitWeights = Annotated[
    str | None,
    Parameter(
        allow_leading_hyphen=True,
        help="Each trait's worth per unit, as yield=1,height=-0.2. Default: equal per genetic SD.",
    ),
]
Targets = Annotated[
    str | None, Parameter(help="Target environments: a,b or with weights, as dry=2,wet=1.")
]
Cull = Annotated[
    str | None,
    Parameter(help="What to keep, on the traits' own scales: 'protein>=12,plant_height<90'."),
]


def passed_on(arguments: dict[str, Any]) -> dict[str, Any]:
    """Of a command's `locals()`, those that its Python function takes under the same names."""
    own = ("data", "files", "columns", "thresholds", "folders", "later", "out", "no_report")
    return {name: value for name, value in arguments.items() if name not in own}
