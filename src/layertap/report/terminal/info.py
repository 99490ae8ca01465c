"""A model's summary, as Arm NN's Android driver logs it, and what follows it."""

from collections import defaultdict
from collections.abc import Iterator

from layertap.base.wording import ranges
from layertap.graph import ETHOS_U
from layertap.report.text import count, plain, short, table
from layertap.results.info import Info, Operand, Support

_QUANTIZED = {"uint8": "TENSOR_QUANT8_ASYMM", "int8": "TENSOR_QUANT8_ASYMM_SIGNED", "int16": "TENSOR_QUANT16_SYMM"}
_MOST_LINES = 8


def _nnapi(operand: Operand) -> str:
    plain_type = "TENSOR_BOOL8" if operand.dtype == "bool" else f"TENSOR_{operand.dtype.upper()}"
    kind = _QUANTIZED.get(operand.dtype, plain_type) if operand.scale else plain_type
    return f"[{len(operand.shape)}]{{{', '.join(map(str, operand.declared_shape))}}} {kind}"


def _shape(operand: Operand) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in operand.shape)}]"


def render(info: Info) -> str:
    lines = [
        f"{len(info.inputs)} input(s), {len(info.operations)} operation(s), {len(info.outputs)} output(s), "
        f"{info.operands} operand(s)",
        "Inputs: " + "".join(f"{_nnapi(each)}, " for each in info.inputs),
        "Operations: " + "".join(f"{plain(each)}, " for each in info.operations),
        "Outputs: " + "".join(f"{_nnapi(each)}, " for each in info.outputs),
        "",
    ]
    rows = [
        [
            side,
            each.dtype,
            _shape(each),
            f"scale {each.scale:.6g}, zero point {each.zero_point}" if each.scale else "",
            plain(each.name),
        ]
        for side, operands in (("input", info.inputs), ("output", info.outputs))
        for each in operands
    ]
    lines += [*table(["", "type", "shape", "quantization", "name"], rows), "", *_facts(info), ""]
    return "\n".join(lines + [line for support in info.support for line in _support(support, len(info.operations))])


def _facts(info: Info) -> Iterator[str]:
    yield f"Dynamic tensors: {len(info.dynamic) or 'none'}"
    yield from (f"  {_shape(each)} {short(each.name)}" for each in info.dynamic[:_MOST_LINES])
    if len(info.dynamic) > _MOST_LINES:
        yield f"  ... and {len(info.dynamic) - _MOST_LINES} more; --json lists all"
    for mistake in info.mistakes[:_MOST_LINES]:
        where = f"layer {mistake.index} {plain(mistake.operator)} ({short(mistake.tensor, 40)})"
        yield f"Quantization mistake in {where}: {mistake.problem}."
    if len(info.mistakes) > _MOST_LINES:
        yield f"... and {len(info.mistakes) - _MOST_LINES} more mistakes; --json lists all"
    if ETHOS_U in info.operations:
        yield "Compiled for Ethos-U: judge its dumps against the model from before compiling, with this as --map."
    if info.subgraphs:
        yield f"Control flow calls {count(info.subgraphs, 'subgraph')}."
    if info.other_signatures:
        yield f"Other signatures: {plain(', '.join(info.other_signatures))}"
    if info.settings:
        yield "Package settings: " + plain(", ".join(f"{key}={value}" for key, value in info.settings.items()))


def _support(support: Support, total: int) -> Iterator[str]:
    head = f"{support.backend:<12}"
    if not support.installed:
        yield f"{head}not installed; see `layertap backends`"
    elif support.reason is None:
        yield f"{head}supports all {count(total, 'operation')}"
    elif not support.unsupported:
        yield f"{head}supports each operation, but not the model as a whole: {short(support.reason, 160)}"
    else:
        yield f"{head}supports {total - len(support.unsupported)} of {count(total, 'operation')}"
    by_operator = defaultdict(list)
    for refusal in support.unsupported:
        by_operator[refusal.operator].append(refusal)
    for operator, refusals in by_operator.items():
        where = ranges((each.index for each in refusals), 4)
        yield f"{'':<14}not {short(operator)} ({where}): {short(refusals[0].reason, 240)}"
