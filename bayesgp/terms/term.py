"""A random term, and the product of two."""

import copy
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import mul
from typing import Any, Self

import numpy as np

from bayesgp.data.marker_sets import MarkerSets
from bayesgp.errors import Note
from bayesgp.linalg.kernel import Kernel
from bayesgp.terms.kind import GENETIC, Kind
from bayesgp.terms.pairs import Lines, Pairs


class Term:
    """Random effects with covariance σ² K among lines. A new term defines `covariance`.

    Parameters
    ----------
    name
        What tables call the term.
    kind
        What its values count toward: see `Kind`.
    within
        Columns of the records, such as "environment". Each combination of their levels has its own,
        independent copy of the effects.
    priors
        A PyMC `.dist()` for each parameter of K, by the name that its draws are to have.

    Attributes
    ----------
    kernel, scale, held
        Set in a model's own copy of the term: K among its lines; the factor by which σ² gives the
        variance that the term is expected to explain; and σ² itself, if that is known.
    """

    kernel: Kernel
    scale: float = 1.0
    held: float | None = None
    independent = False  # whether its levels are all independent, so that it needs no matrix
    keyword: str | None = None  # the word by which `--terms` adds it
    fixed_effects: tuple[str, ...] = ()  # of lines, which come with it and count toward the total
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    identity: Any

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        term = super().__new__(cls)
        term.arguments = positional, named  # a saved fit makes the term again from these
        term.identity = object()  # shared by its copies, so that K is computed once
        return term

    def __init__(
        self,
        name: str,
        kind: Kind | str,
        within: tuple[str, ...] = (),
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.kind = name, Kind(kind)
        self.within, self.priors = tuple(within), dict(priors or {})

    def covariance(self, pairs: Pairs) -> Any:
        """K for some pairs of lines, elementwise. It may depend on `pairs.parameters`, which are
        PyTensor variables."""
        raise NotImplementedError(f"The term {self.name!r} defines no covariance.")

    def squared(self, pairs: Pairs) -> Any:
        """The covariance of the term's interaction with itself."""
        return pairs.covariance(self) ** 2

    def kernel_for(self, pairs: Pairs) -> Kernel:
        """K among a model's lines. A term overrides this only to give a cheaper form."""
        return Kernel(pairs.covariance_at(self, {}))

    def fixed_columns(self, sets: MarkerSets, lines: Lines) -> np.ndarray:
        """Lines × `fixed_effects`."""
        return np.empty((len(lines.names), 0))

    def checked(self, sets: MarkerSets, lines: Lines, phenotyped: np.ndarray) -> tuple[Note, ...]:
        """Cautions on what the `phenotyped` among some lines can say of the term. If they can say
        nothing, it is refused."""
        return ()

    def in_numbers(self, pairs: Pairs, values: Mapping[str, Any], dtype: type) -> np.ndarray | None:
        """K at `values` of its parameters, if the term can give that with no PyTensor graph. The
        precision of `dtype` is enough."""
        return None

    def rounded(self, draws: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """Some `draws` of parameters, as they serve to predict new lines and to picture the prior.
        Each distinct one costs a kernel, so a term may round its own where that changes little."""
        return draws

    def needs(self, others: list["Term"]) -> list["Term"]:
        """The terms that must join a model of this one and some `others`."""
        return []

    def replace(self, **attributes: Any) -> Self:
        """A copy with some attributes changed, such as `name`."""
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    @property
    def additive(self) -> bool:
        """Whether it counts toward the additive value, which parents pass on."""
        return self.kind is Kind.ADDITIVE

    @property
    def epistatic(self) -> bool:
        """Whether it is genetic, and neither additive nor dominance."""
        return self.kind is Kind.EPISTATIC

    @property
    def genetic(self) -> bool:
        """Whether it counts toward the total value, and toward heritability."""
        return self.kind in GENETIC

    @property
    def per_line(self) -> bool:
        """Whether it counts toward performance, and so has a value for each line."""
        return self.genetic or self.kind is Kind.LINE_EFFECT

    @property
    def per_environment(self) -> bool:
        """Whether it counts toward a line's value in one environment."""
        return self.kind is Kind.MARKER_BY_ENVIRONMENT

    @property
    def residual(self) -> bool:
        """Whether its levels are the records themselves."""
        return self.kind is Kind.RESIDUAL

    @property
    def factors(self) -> tuple["Term", ...]:
        """The terms whose product this is."""
        return (self,)

    def __mul__(self, other: "Term") -> "Term":
        return Product(*self.factors, *other.factors) if isinstance(other, Term) else NotImplemented

    def __repr__(self) -> str:
        return f"<{type(self).__name__} term {self.name!r}: {self.kind.replace('_', ' ')}>"


class Product(Term):
    """The interaction of some terms, written `a * b`: their covariances multiply elementwise.

    Genetic terms make an epistatic one, and a genetic term times `Independent("environment")` is
    marker × environment. The name joins the factors' with x, unless one is given.
    """

    def __init__(self, *factors: Term, name: str | None = None) -> None:
        self._factors = factors
        self.independent = all(factor.independent for factor in factors)
        within = tuple(dict.fromkeys(column for factor in factors for column in factor.within))
        priors = {key: prior for factor in factors for key, prior in factor.priors.items()}
        names = ["E" if factor.name == "environment" else factor.name for factor in factors]
        super().__init__(name or "x".join(names), _product_kind(factors, within), within, priors)

    @property
    def factors(self) -> tuple[Term, ...]:
        return self._factors

    def covariance(self, pairs: Pairs) -> Any:
        first, *others = self.factors
        if len(others) == 1 and others[0].identity == first.identity:
            return first.squared(pairs)
        return reduce(mul, map(pairs.covariance, self.factors))


def _product_kind(factors: tuple[Term, ...], within: tuple[str, ...]) -> Kind:
    independent = any(f.kind in (Kind.LINE_EFFECT, Kind.LINE_BY_ENVIRONMENT) for f in factors)
    if not within:
        return Kind.LINE_EFFECT if independent else Kind.EPISTATIC
    if within != ("environment",):
        return Kind.DESIGN
    return Kind.LINE_BY_ENVIRONMENT if independent else Kind.MARKER_BY_ENVIRONMENT


def genetic_kinds(terms: Sequence[Term]) -> dict[Kind, np.ndarray]:
    """For each genetic kind that is among some terms, which of them are of that kind."""
    marks = {kind: np.array([term.kind is kind for term in terms]) for kind in GENETIC}
    return {kind: own for kind, own in marks.items() if own.any()}
