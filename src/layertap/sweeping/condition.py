"""The condition under which a fault shows: what its probes have in common, and their healthy neighbours lack."""

from collections.abc import Iterator, Sequence

from layertap.results.sweep import Term
from layertap.sweeping.features import TYPE, Features

_MOST_TERMS = 5
#: A term about sizes or values must set so many healthy neighbours apart, and such a share, or it may be chance.
_LEAST_FOR_SOFT, _SHARE_FOR_SOFT = 2, 0.25
#: Fewer wrong probes than this are all small and plain by chance.
_ENOUGH_WRONG = 12


def holds(term: Term, probe: Features) -> bool:
    value = probe.get(term.feature)
    if term.values is not None:
        return (value or "without") in term.values
    if not isinstance(value, int | float):
        return False
    return (term.least is None or value >= term.least) and (term.most is None or value <= term.most)


def learn(wrong: Sequence[Features], right: Sequence[Features]) -> list[Term]:
    """The types come first, and then few terms that are true of all the `wrong` probes and of few `right` ones."""
    types = list(dict.fromkeys(str(probe.get(TYPE)) for probe in wrong))
    terms = [Term(TYPE, _either(sorted(types)), True, sorted(types))]
    near = left = [probe for probe in right if holds(terms[0], probe)]
    candidates = [*_common(wrong, near)]
    if len(wrong) < _ENOUGH_WRONG:
        candidates = [term for term in candidates if term.firm and not term.is_a_lack]
    while left and candidates and len(terms) <= _MOST_TERMS:
        excluded = [sum(_rules_out(term, probe) for probe in left) for term in candidates]
        least = max(_LEAST_FOR_SOFT, _SHARE_FOR_SOFT * sum(bool(probe.soft) for probe in left))
        # What the layer is made of explains more than a size that changed with it.
        scores = [
            count * 3 if term.firm else count * (count >= least)
            for term, count in zip(candidates, excluded, strict=True)
        ]
        if not max(scores):
            break
        terms.append(candidates[scores.index(max(scores))])
        left = [probe for probe in left if not _rules_out(terms[-1], probe)]
    return [term for term in (terms[0], *candidates) if term in terms]


def _rules_out(term: Term, probe: Features) -> bool:
    """A size that the probe doesn't have at all tells nothing."""
    return not holds(term, probe) and (term.firm or probe.get(term.feature) is not None)


def _common(wrong: Sequence[Features], right: Sequence[Features]) -> Iterator[Term]:
    for is_firm in (True, False):
        names = dict.fromkeys(name for probe in (*wrong, *right) for name in (probe.firm if is_firm else probe.soft))
        for name in names:
            own, others = {probe.get(name) for probe in wrong}, {probe.get(name) for probe in right}
            if name == TYPE:
                continue
            if all(isinstance(value, int | float) for value in own):
                yield from _bounds(name, is_firm, own, others)  # type: ignore[arg-type]
            elif all(value is None or isinstance(value, str) for value in own) and (
                own != {None} or others <= {"with", None}
            ):
                words = sorted(str(value or "without") for value in own)
                lacking = [str(value) for value in others - own if value]
                said = f"other than {lacking[0]}" if len(words) > 2 and len(lacking) == 1 else _either(words)
                if (lacking and None not in own) or words in (["with"], ["without"], ["1x1"]):
                    yield Term(name, name.format(said), is_firm, words)


def _bounds(name: str, is_firm: bool, own: set[float], others: set[float | None]) -> Iterator[Term]:
    low, high = min(own), max(own)
    below, above = (
        [each for each in others if isinstance(each, int | float) and test(each)]
        for test in (lambda x: x < low, lambda x: x > high)
    )
    is_flag = low == high and own | others <= {0, 1}
    if below:
        said = f"above {low - 1:g}" if low - 1 in below and low % 1 == 0 else f"at least {low:g}"
        yield Term(name, name.format(f"{low:g}" if is_flag else said), is_firm, least=low)
    if above:
        said = f"{high:g}" if is_flag or (high == low == 1) else "negative" if high == -1 else f"at most {high:g}"
        yield Term(name, name.format(said), is_firm, most=high)


def _either(words: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
