"""Several terms with one variance."""

from typing import Any

from bayesgp.errors import InputError
from bayesgp.terms.pairs import Pairs
from bayesgp.terms.term import Term


class Average(Term):
    """The term `name`, whose covariance is the mean of those of some `terms` of one kind."""

    def __init__(self, name: str, *terms: Term) -> None:
        if len({(term.kind, term.within) for term in terms}) != 1:
            raise InputError(f"The terms averaged in {name!r} must be of one kind.")
        priors = {key: prior for term in terms for key, prior in term.priors.items()}
        super().__init__(name, terms[0].kind, terms[0].within, priors)
        self.terms = terms

    def covariance(self, pairs: Pairs) -> Any:
        return sum(term.covariance(pairs) for term in self.terms) / len(self.terms)
