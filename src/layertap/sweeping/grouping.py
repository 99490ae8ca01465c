"""Which troubles are one fault. Kernels share code, so one mistake may show in many operators and types."""

from collections.abc import Sequence

from layertap.dialects.alternatives import SIBLINGS
from layertap.sweeping.condition import holds
from layertap.sweeping.features import TYPE
from layertap.sweeping.sameness import (
    agree,
    conflict,
    family,
    is_one_fusion,
    is_option,
    is_runtime_wide,
    lacks_a_type,
    resembles,
)
from layertap.sweeping.trouble import Trouble

#: float32 holds every integer up to this.
_WHOLE_IN_FLOAT32 = 2**24


def grouped(troubles: Sequence[Trouble]) -> list[list[Trouble]]:
    """The first of each group is the best understood."""
    groups: list[list[Trouble]] = []
    for trouble in sorted(troubles, key=_turn):
        if group := next((group for group in groups if _belongs(trouble, group)), None):
            group.append(trouble)
        else:
            groups.append([trouble])
    return sorted(groups, key=lambda group: min(each.symptom.operators for each in group))


def _turn(trouble: Trouble) -> tuple[int, bool, bool, bool]:
    found = trouble.symptom
    return len(found.layers), found.kind == "rounding", not trouble.cause, bool(trouble.elder)


def joined_by_cure(groups: Sequence[list[Trouble]]) -> list[list[Trouble]]:
    """A group without a cause joins another that the same narrow setting cures, and first one that has a cause."""
    joined = {group[0]: list(group) for group in groups}
    cured = [first for first in joined if first.cure and first.cure.setting.is_narrow]
    cured.sort(key=lambda each: not each.cause)
    for first in cured:
        elder = next(each for each in cured if each.cure == first.cure)
        if elder is not first and not first.cause:
            joined[elder] += joined.pop(first)
    return list(joined.values())


def families(trouble: Trouble) -> set[str]:
    return {family(each) for each in trouble.terms[0].values or ()}


def _belongs(trouble: Trouble, group: Sequence[Trouble]) -> bool:
    if (group[0].symptom.kind, trouble.symptom.kind) == ("kernel", "rounding"):
        return _looks_like_a_bias(trouble, group)
    return _is_one_fault(group[0], trouble)


def _looks_like_a_bias(bias: Trouble, group: Sequence[Trouble]) -> bool:
    """A mistake does where it comes to less than a step. A way of rounding may even fit, but that is in every layer."""
    alike = [each for each in group if each.symptom.operators == bias.symptom.operators]
    needed = group[0].demands
    if alike and any(is_option(term) and term in needed for term in bias.demands):
        return True
    if alike and needed and all(holds(term, probe) for term in needed for probe in bias.wrong):
        return True
    return not bias.cause and any(resembles(each.terms, bias.symptom.features) for each in alike)


def _is_one_fault(a: Trouble, b: Trouble) -> bool:
    first, second = a.symptom, b.symptom
    # A fusion is called a region where the runtime refuses a tap in its type.
    in_kind = first.kind == second.kind or {first.kind, second.kind} == {"fusion", "region"}
    if not in_kind or first.layers[0].format != second.layers[0].format or conflict(a.cause, b.cause):
        return False
    if (a.elder or a) is (b.elder or b):
        return True
    if is_runtime_wide(a.cause):
        return agree(a.cause, b.cause) or (lacks_a_type(a.cause) and _needs_a_wide_type(b, families(a)))
    if len(first.layers) > 1 or len(second.layers) > 1:
        return is_one_fusion(first.operators, a.cause, second.operators, b.cause)
    own, other = a.demands, b.demands
    shared = [term for term in own if term in other]
    if first.operators == second.operators:
        is_wider = not (own and other) and families(a) == families(b) and not a.is_apart_from(b)
        return (
            bool(shared) or is_wider or _differ_only_in_values(a, b)
        ) and first.has_other_shape == second.has_other_shape
    are_kin = any({*first.operators, *second.operators} <= set(names) for names in SIBLINGS)
    if agree(a.cause, b.cause):
        return are_kin or any(map(is_option, shared))
    # One of them may have too few wrong values to tell its cause.
    is_alike = own == other and families(a) == families(b)
    return is_alike and (len(shared) > 1 or (are_kin and bool(a.cause)))


def _differ_only_in_values(a: Trouble, b: Trouble) -> bool:
    """Whether they need the same sizes, and other values of the same options. An option can hide a fault by luck."""
    own, other = ([term for term in each.terms if not term.firm] for each in (a, b))
    same_options = {term.feature for term in a.demands} == {term.feature for term in b.demands}
    return bool(own) and own == other and same_options and families(a) == families(b)


def _needs_a_wide_type(trouble: Trouble, lacking: set[str]) -> bool:
    """Whether it has no cause of its own, and shows only on integers that float32 can't hold, or in float64 too."""
    integers = [probe for probe in trouble.wrong if probe.get(TYPE) != "float64"]
    sizes = ([value for name, value in probe.soft.items() if name.endswith("of size {}")] for probe in integers)
    kinds = {str(probe.get(TYPE)) for probe in integers}
    is_theirs = bool(kinds) and all("int" in kind and family(kind) in lacking for kind in kinds)
    are_large = all(max(map(float, each), default=0) > _WHOLE_IN_FLOAT32 for each in sizes)
    return is_theirs and are_large and not trouble.cause
