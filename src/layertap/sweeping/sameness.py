"""When two failures are one fault."""

import re
from collections.abc import Iterable

from layertap.results.sweep import Term
from layertap.sweeping.condition import holds
from layertap.sweeping.features import TYPE, Features

_NUMBERS = r"\[.*\]|'.*'|-?\b\d[\d.e+-]*"
_NAMES = rf"=.*|\b[A-Z][A-Z\d_]+\b|{_NUMBERS}"


def family(kind: str) -> str:
    """Runtimes share a kernel's code among the types of one family."""
    if "hybrid" in kind or "float" in kind:
        return "hybrid" if "hybrid" in kind else "float"
    return "narrow" if kind.endswith(("8", "16")) else "wide"


def _mistakes(cause: str, varying: str) -> set[str]:
    named = re.sub(r" \(\d+ mistakes fit\)$", "", cause).split("; or ")
    return {re.sub(varying, "", each) for each in named}


def agree(a: str | None, b: str | None) -> bool:
    """Whether both causes are known, and are one mistake but for its numbers."""
    return bool(a and b and _mistakes(a, _NUMBERS) & _mistakes(b, _NUMBERS))


def conflict(a: str | None, b: str | None) -> bool:
    """Whether both are known, and differ in more than their numbers and names."""
    return bool(a and b and not _mistakes(a, _NAMES) & _mistakes(b, _NAMES))


def resembles(terms: Iterable[Term], probe: Features) -> bool:
    """Whether the probe has the make-up that a condition asks for, whatever its sizes and values."""
    return all(
        family(str(probe.get(TYPE))) in map(family, term.values or ()) if term.feature == TYPE else holds(term, probe)
        for term in terms
        if term.firm
    )
