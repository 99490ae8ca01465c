"""Which troubles are one fault. Kernels share code, so one mistake may show in many operators and types."""

from collections.abc import Sequence

from layertap.dialects.alternatives import SIBLINGS
from layertap.results.sweep import Term
from layertap.sweeping.sameness import agree, conflict, family, is_one_fusion, is_option, is_runtime_wide, resembles
from layertap.sweeping.trouble import Trouble

#: float32 holds every integer up to this.
_WHOLE_IN_FLOAT32 = 2**24


def grouped(troubles: Sequence[Trouble]) -> list[list[Trouble]]:
    """The first of each group is the best understood."""
    groups: list[list[Trouble]] = []
    for trouble in sorted(troubles, key=lambda each: (len(each.symptom.layers), not each.cause, bool(each.elder))):
        if group := next((group for group in groups if _is_one_fault(group[0], trouble)), None):
            group.append(trouble)
        else:
            groups.append([trouble])
    return sorted(groups, key=lambda group: min(each.symptom.operators for each in group))


def families(trouble: Trouble) -> set[str]:
    return {family(each) for each in trouble.terms[0].values or ()}


def _is_one_fault(a: Trouble, b: Trouble) -> bool:
    first, second = a.symptom, b.symptom
    if (first.kind, second.kind, first.operators) == ("kernel", "rounding", second.operators) and not b.cause:
        # Where the same mistake comes to less than a step, it looks like a bias.
        return resembles(a.terms, second.features)
    if (first.kind, first.layers[0].format) != (second.kind, second.layers[0].format) or conflict(a.cause, b.cause):
        return False
    if (a.elder or a) is (b.elder or b):
        return True
    if is_runtime_wide(a.cause):
        return agree(a.cause, b.cause) or (families(a) >= families(b) and _needs_large_integers(b))
    if len(first.layers) > 1 or len(second.layers) > 1:
        return is_one_fusion(first.operators, a.cause, second.operators, b.cause)
    own, other = _demands(a), _demands(b)
    shared = [term for term in own if term in other]
    if first.operators == second.operators:
        is_wider = not (own and other) and families(a) == families(b)
        return (bool(shared) or is_wider) and first.has_other_shape == second.has_other_shape
    are_kin = any({*first.operators, *second.operators} <= set(names) for names in SIBLINGS)
    if agree(a.cause, b.cause):
        return are_kin or any(map(is_option, shared))
    # One of them may have too few wrong values to tell its cause.
    is_alike = own == other and families(a) == families(b)
    return is_alike and (len(shared) > 1 or (are_kin and bool(a.cause)))


def _demands(trouble: Trouble) -> list[Term]:
    """What a layer must have for the fault, as against what it must lack. Plain layers lack the same things."""
    return [term for term in trouble.terms[1:] if term.firm and not term.is_a_lack]


def _needs_large_integers(trouble: Trouble) -> bool:
    """Whether it has no cause of its own, and shows only on integers that float32 can't hold."""
    sizes = ([value for name, value in probe.soft.items() if name.endswith("of size {}")] for probe in trouble.wrong)
    is_integer = all("int" in kind for kind in trouble.terms[0].values or ())
    return (
        is_integer and not trouble.cause and all(max(map(float, each), default=0) > _WHOLE_IN_FLOAT32 for each in sizes)
    )
