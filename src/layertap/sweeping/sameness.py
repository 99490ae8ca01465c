"""When two failures are one fault."""

import re
from collections.abc import Iterable, Sequence

from layertap.causes.number_types import OF_LACKING_TYPES
from layertap.causes.pairs import IN_7_BITS, IN_PAIRS
from layertap.results.sweep import Term
from layertap.sweeping.condition import holds
from layertap.sweeping.features import TYPE, Features

_NUMBERS = r"_[hw]\b|(?<=shifted):.*|\[.*\]|'.*'|-?\b\d[\d.e+-]*"
_NAMES = rf"=.*|\b[A-Z][A-Z\d_]+\b|{_NUMBERS}"


def family(kind: str) -> str:
    """Runtimes share a kernel's code among the types of one family."""
    if kind in ("float32", "float16"):
        return "float"
    if kind.endswith(("8", "16")):
        return "narrow"
    return "hybrid" if "hybrid" in kind else "wide" if kind in ("int64", "uint64", "uint32") else kind


def mistakes(cause: str | None) -> list[str]:
    """A cause may name several that fit."""
    return re.sub(r" \(\d+ mistakes fit\)$", "", cause).split("; or ") if cause else []


def without_names(mistake: str) -> str:
    return re.sub(_NAMES, "", mistake)


def _mistakes(cause: str, varying: str) -> set[str]:
    return {re.sub(varying, "", each) for each in mistakes(cause)}


def agree(a: str | None, b: str | None) -> bool:
    """Whether both causes are known, and are one mistake but for its numbers."""
    return bool(a and b and _mistakes(a, _NUMBERS) & _mistakes(b, _NUMBERS))


def is_runtime_wide(cause: str | None) -> bool:
    """Whether a runtime makes that mistake in many operators, for one reason."""
    return lacks_a_type(cause) or not {IN_PAIRS, IN_7_BITS}.isdisjoint(mistakes(cause))


def lacks_a_type(cause: str | None) -> bool:
    return not OF_LACKING_TYPES.isdisjoint(mistakes(cause))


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


def is_one_fusion(a: Sequence[str], a_cause: str | None, b: Sequence[str], b_cause: str | None) -> bool:
    """For two chains' operators and causes. One pass may go wrong with other layers around its own."""
    return len(a) > 1 and len(b) > 1 and not set(a).isdisjoint(b) and agree(a_cause, b_cause)


def is_option(term: Term) -> bool:
    """Whether it names the value of an option, which means the same in every operator that has it."""
    return (
        term.firm and bool(term.values) and term.feature != TYPE and not re.search("input|weights|bias", term.feature)
    )
