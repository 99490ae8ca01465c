"""The result of `run`."""

import math
from collections.abc import Iterator

import click

from layertap.dumps.profile import Profile
from layertap.report.text import count, fed, plain, short, table
from layertap.results.run import Flag, OutputSummary, RunResult

_KINDS = {
    "nan": "NaN",
    "infinity": "Infinity",
    "overflow": "Clamped overflow",
    "zero": "All zero",
    "saturated": "Saturated",
}
_MOST_OUTPUTS = 12


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}"


def render(result: RunResult) -> str:
    backends = ", ".join(f"{name} ({count(layers, 'layer')})" for name, layers in result.backends.items())
    lines = [
        f"{plain(result.model)} on {backends or 'no backend'}, {count(result.samples, 'sample')}",
        *fed(result.inputs),
    ]
    lines += [line for output in result.outputs[:_MOST_OUTPUTS] for line in _output(output)]
    if len(result.outputs) > _MOST_OUTPUTS:
        lines.append(f"  ... and {len(result.outputs) - _MOST_OUTPUTS} more outputs")
    lines += ["", *(_profile(result.profile) if result.profile else ()), *_times(result)]
    lines += [_flag(flag, result.samples) for flag in result.flags]
    if result.scanned == "outputs":
        lines.append("Only the outputs were scanned for NaN and overflow.")
    return "\n".join(lines)


def _output(output: OutputSummary) -> Iterator[str]:
    values = " ".join(each if isinstance(each, str) else f"{each:.6g}" for each in output.first)
    elements = math.prod(output.shape)
    more = (
        f" ... (min {output.min:.6g}, max {output.max:.6g} at {output.argmax})"
        if elements > len(output.first) and output.min is not None
        else ""
    )
    yield f"  {short(output.name, 40)} -> {output.dtype} {output.shape}: {values}{more}"


def _times(result: RunResult) -> Iterator[str]:
    times = result.run_seconds
    yield f"prepare takes {_ms(result.prepare_seconds)} ms"
    spread = f" (mean of {len(times)}; min {_ms(min(times))}, max {_ms(max(times))})" if len(times) > 1 else ""
    yield f"run     takes {_ms(sum(times) / len(times))} ms{spread}"


def _profile(profile: Profile) -> Iterator[str]:
    means = [sum(span.seconds) / len(span.seconds) for span in profile.spans]
    rows = [
        [
            _ms(mean),
            _ms(min(span.seconds)),
            f"{mean / (sum(means) or 1):.1%}",
            span.backend,
            span.kind,
            short(span.name, 70),
        ]
        for span, mean in zip(profile.spans, means, strict=True)
    ]
    yield from table(["mean ms", "min ms", "share", "backend", "timed by", "name"], rows, (0, 1, 2))
    if whole := dict.fromkeys(span.backend for span in profile.spans if span.kind == "partition"):
        yield f"Times are by partition where the runtime gives none by layer: {', '.join(whole)}."
    yield ""


def _flag(flag: Flag, samples: int) -> str:
    kind = click.style(_KINDS[flag.kind], fg="red" if flag.is_finding else "yellow", bold=True)
    index = "" if flag.index is None else f"{flag.index}, "
    sample = f" in sample {flag.sample}" if samples > 1 else ""
    later = f"; {count(flag.layers - 1, 'later layer')} too" if flag.layers > 1 else ""
    where = f"layer {index}{short(flag.layer)} (output {short(flag.tensor, 40)})"
    return f"{kind}: first at {where}, {flag.count:,} of {count(flag.elements, 'element')}{sample}{later}."
