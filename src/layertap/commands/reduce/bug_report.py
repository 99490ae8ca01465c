"""The text that goes into a runtime's tracker, in Markdown."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layertap.base.errors import RuntimeFailure
from layertap.base.version import __version__
from layertap.dialects import dialect
from layertap.graph import Layer, Tensor
from layertap.judging.measure import wrong_elements
from layertap.probing.smallest_case import Case, WrongResult

_MOST_ROWS = 5


@dataclass(frozen=True)
class Findings:
    """What is known beyond the case itself."""

    cause: str | None = None
    condition: str | None = None
    workaround: str | None = None
    optimizers: Sequence[str] = ()


def _code(text: object) -> str:
    """Names come from a model, and must not become links or markup."""
    shown = "".join(c if c.isprintable() else " " for c in str(text))
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    return f"{fence}{' ' * ('`' in shown)}{shown}{' ' * ('`' in shown)}{fence}"


def bug_report(
    case: Case, shown: WrongResult | RuntimeFailure, facts: dict[str, str | None], known: Findings, files: Sequence[str]
) -> str:
    """`facts` are those of the runtime and the device, by their titles."""
    layers = dialect(case.graph).grouped(case.graph).operations
    operators = " + ".join(dict.fromkeys(layer.operator for layer in layers))
    what = (
        "gives a wrong result"
        if isinstance(shown, WrongResult)
        else {"refused": "is refused", "crashed": "crashes", "hung": "hangs"}[shown.kind]
    )
    rows = facts | {
        "Condition": known.condition,
        "Cause": known.cause,
        "Optimizer passes": ", ".join(known.optimizers),
        "Workaround": known.workaround,
        "Found with": f"layertap {__version__}, NumPy {np.__version__}",
    }
    lines = [
        f"# {_code(operators)} {what}",
        "",
        *(f"- **{title}:** {_code(text)}" for title, text in rows.items() if text),
    ]
    lines += ["", "## The model", "", *(line for layer in layers for line in _layer(layer))]
    lines += [
        "",
        "## Expected and observed",
        "",
        *(_values(shown) if isinstance(shown, WrongResult) else _failure(shown)),
    ]
    lines += [
        "",
        "## To reproduce",
        "",
        f"Put {', '.join(map(_code, files))} in one folder, and run `python repro.py`.",
    ]
    return "\n".join([*lines, "It exits with 1 while the fault is there.", ""])


def _tensor(tensor: Tensor) -> str:
    return _code(
        ", ".join(
            filter(
                None,
                [
                    tensor.describe(),
                    "constant" * bool(tensor.constant),
                    repr(tensor.quantization) if tensor.quantization else None,
                ],
            )
        )
    )


def _layer(layer: Layer) -> Iterator[str]:
    options = ", ".join(f"{name}={value}" for name, value in dialect(layer).set_options(layer).items())
    yield f"- {_code(layer.operator)}{f' with {_code(options)}' * bool(options)}"
    yield from (f"  - input {slot}: {_tensor(tensor)}" for slot, tensor in enumerate(layer.inputs) if tensor)
    yield from (f"  - output: {_tensor(tensor)}" for tensor in layer.outputs if tensor.dtype != "omitted")


def _failure(failure: RuntimeFailure) -> Iterator[str]:
    yield from ("The model should run. Instead:", "")
    yield from (f"    {''.join(c for c in line if c.isprintable())}" for line in failure.reason.splitlines())


def _values(shown: WrongResult) -> Iterator[str]:
    worst, summary = shown.record.worst, shown.fault.summary
    assert worst is not None
    yield f"{summary[0].upper()}{summary[1:]}. The expected values are the operators' definitions, computed in float64."
    if worst.mismatch:
        return
    expected, allowance = shown.judgement.outputs[worst.tensor]
    seen = shown.observed[worst.tensor].reshape(expected.value.shape)
    wrong = seen != expected.stored if shown.fault.kind == "rounding" else wrong_elements(expected, seen, allowance)
    yield from ("", "| Position | Expected | Observed |", "| --- | --- | --- |")
    for position in dict.fromkeys([worst.position, *map(tuple, np.argwhere(wrong)[: _MOST_ROWS - 1].tolist())]):
        yield f"| {list(position)} | {expected.stored[position]} | {seen[position]} |"
