"""Troubles as findings: which are known, and which are one fault in several operators."""

from collections.abc import Sequence
from dataclasses import replace

from layertap.dialects import dialect
from layertap.dialects.alternatives import SIBLINGS
from layertap.graph import Layer
from layertap.results.sweep import SweepFinding, SweepResult
from layertap.sweeping.condition import learn
from layertap.sweeping.features import TYPE
from layertap.sweeping.inquiry import Trouble
from layertap.sweeping.sameness import agree, conflict, family, is_runtime_wide, resembles

_MOST_OPERANDS = 4


def findings(troubles: Sequence[Trouble], earlier: SweepResult | None) -> list[tuple[SweepFinding, Trouble]]:
    """Each with the trouble whose probe shows it. New ones come first."""
    groups: list[list[Trouble]] = []
    known = [trouble for trouble in troubles if earlier and _is_known(trouble, earlier)]
    for trouble in sorted(
        troubles,
        key=lambda each: (
            each in known,
            bool(each.elder),
            len(each.symptom.layers),
            not each.cause,
            each.symptom.operators,
        ),
    ):
        for group in groups:
            if (group[0] in known) == (trouble in known) and _is_one_fault(group[0], trouble):
                group.append(trouble)
                break
        else:
            groups.append([trouble])
    groups.sort(key=lambda group: (group[0] in known, group[0].symptom.operators))
    return [(replace(_finding(group), known=group[0] in known), group[0]) for group in groups]


def _is_one_fault(a: Trouble, b: Trouble) -> bool:
    """Kernels share code, so one mistake counts once: among related operators, and where one option leads to it."""
    if (a.symptom.kind, a.symptom.layers[0].format) != (b.symptom.kind, b.symptom.layers[0].format):
        return False
    if (a.elder or a) is (b.elder or b):
        return True
    if is_runtime_wide(a.cause) and agree(a.cause, b.cause):
        return True
    if len(a.symptom.layers) > 1 or len(b.symptom.layers) > 1:
        return _is_one_fusion(a.symptom.operators, a.cause, b.symptom.operators, b.cause)
    own, other = ([term for term in each.terms[1:] if term.firm] for each in (a, b))
    shared = [term for term in own if term in other]
    are_kin = any({*a.symptom.operators, *b.symptom.operators} <= set(names) for names in SIBLINGS)
    if agree(a.cause, b.cause):
        return are_kin or any(term.values for term in shared)
    # One of them may have too few wrong values to tell its cause.
    is_alike = own == other and _families(a) == _families(b) and not conflict(a.cause, b.cause)
    return is_alike and (len(shared) > 1 or (are_kin and bool(a.cause or b.cause)))


def _is_one_fusion(a: Sequence[str], a_cause: str | None, b: Sequence[str], b_cause: str | None) -> bool:
    """One pass may go wrong in chains with other layers around its own."""
    return len(a) > 1 and len(b) > 1 and not set(a).isdisjoint(b) and agree(a_cause, b_cause)


def _families(trouble: Trouble) -> set[str]:
    return {family(each) for each in trouble.terms[0].values or ()}


def _is_known(trouble: Trouble, earlier: SweepResult) -> bool:
    found, types = trouble.symptom, _families(trouble)
    for old in (*earlier.findings, *earlier.crashes):
        if is_runtime_wide(old.cause) and agree(old.cause, trouble.cause):
            return True
        if old.is_chain and _is_one_fusion(old.operators, old.cause, found.operators, trouble.cause):
            return True
        is_chain = len(found.operators) > 1
        in_place = (
            old.operators == list(found.operators)
            if is_chain
            else found.operators[0] in old.operators and not old.is_chain
        )
        if old.kind != found.kind or not in_place or conflict(old.cause, trouble.cause):
            continue
        if types & set(map(family, old.types)) and (
            agree(old.cause, trouble.cause) or any(resembles(old.terms, each) for each in trouble.wrong)
        ):
            return True
    return False


def _finding(group: Sequence[Trouble]) -> SweepFinding:
    first, found = group[0], group[0].symptom
    types = learn([probe for trouble in group for probe in trouble.wrong], [])[0]
    terms = [
        types,
        *(term for term in first.terms if term.feature != TYPE and all(term in each.terms for each in group)),
    ]
    operators = (
        sorted({name for each in group for name in each.symptom.operators})
        if len(found.layers) == 1
        else list(found.operators)
    )
    return SweepFinding(
        found.kind,
        found.layers[0].format,
        operators,
        len(found.layers) > 1,
        list(types.values or ()),
        ", ".join(term.text for term in terms),
        found.trial.wrong.fault.summary if found.trial.wrong else found.trial.reason,
        first.cause,
        first.witnesses.pattern,
        sum(each.probes for each in group),
        "; ".join(map(_in_words, found.layers)),
        layers=sorted(index for each in group for index in each.layers),
        terms=terms,
    )


def _in_words(layer: Layer) -> str:
    operands = [tensor.describe() for tensor in layer.operands]
    parts = operands[:_MOST_OPERANDS] + ["..."] * (len(operands) > _MOST_OPERANDS)
    parts += [
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in dialect(layer).set_options(layer).items()
    ]
    return f"{layer.operator}({', '.join(parts)})"
