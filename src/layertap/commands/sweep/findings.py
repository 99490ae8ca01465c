"""Troubles as findings, and which of them an earlier sweep had."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from layertap.dialects import dialect
from layertap.graph import Layer
from layertap.results.sweep import SweepFinding, SweepResult
from layertap.sweeping.condition import holds, learn
from layertap.sweeping.grouping import families, grouped, joined_by_cure
from layertap.sweeping.sameness import agree, conflict, family, is_one_fusion, is_runtime_wide, resembles
from layertap.sweeping.trouble import Trouble

_MOST_OPERANDS = 4


def findings(
    troubles: Sequence[Trouble], earlier: SweepResult | None, seek_cures: Callable[[list[Trouble]], None]
) -> list[tuple[SweepFinding, Trouble]]:
    """Each with the trouble whose probe shows it. New ones come first."""
    known = [trouble for trouble in troubles if earlier and _is_known(trouble, earlier)]
    old = grouped(known)
    new = grouped([trouble for trouble in troubles if trouble not in known])
    seek_cures([group[0] for group in (*new, *old)])
    joined = joined_by_cure([*new, *old])
    old = [group for group in joined if group[0] in known]
    new = [group for group in joined if group[0] not in known]
    return [(replace(_finding(group), known=group in old), group[0]) for group in (*new, *old)]


def _is_known(trouble: Trouble, earlier: SweepResult) -> bool:
    found, types = trouble.symptom, families(trouble)
    for old in (*earlier.findings, *earlier.crashes):
        if is_runtime_wide(old.cause) and agree(old.cause, trouble.cause):
            return True
        if old.is_chain and is_one_fusion(old.operators, old.cause, found.operators, trouble.cause):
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
    examples = [trouble.symptom.features for trouble in group]
    # It may have been found with a term too many, which another operator's probe lacks; but not with most of them.
    terms = [types, *(term for term in first.terms[1:] if 2 * sum(holds(term, each) for each in examples) > len(group))]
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
        optimizers=list(first.cure.optimizers) if first.cure else [],
        workaround=first.cure.setting.flags if first.cure else None,
        workaround_code=first.cure.setting.code if first.cure else None,
    )


def _in_words(layer: Layer) -> str:
    operands = [tensor.describe() for tensor in layer.operands]
    parts = operands[:_MOST_OPERANDS] + ["..."] * (len(operands) > _MOST_OPERANDS)
    parts += [
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in dialect(layer).set_options(layer).items()
    ]
    return f"{layer.operator}({', '.join(parts)})"
