"""A reproducer's folder: the model, its inputs, the expected values, the script and the report."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from layertap.backends.base import Backend
from layertap.base.errors import RuntimeFailure
from layertap.base.files import scratch_beside, writing
from layertap.commands.reduce.bug_report import Findings, bug_report
from layertap.commands.reduce.c_arrays import c_arrays
from layertap.commands.reduce.feedback import from_inputs_alone
from layertap.commands.reduce.recorded import Recorded
from layertap.commands.reduce.repro_script import MARK, Script
from layertap.dumps.numpy_files import array_key, write_arrays
from layertap.graph import Array
from layertap.probing.smallest_case import Case, WrongResult
from layertap.reference import Evaluator, Unsupported
from layertap.results.check import Device

Shown = WrongResult | RuntimeFailure
# A biased kernel is called mended when it misrounds less than this share of what it does now.
_MENDED_SHARE = 0.6


@dataclass(frozen=True)
class Setting:
    """What the fault showed on."""

    backend: Backend
    options: Mapping[str, Any]
    timeout: float
    device: Device | None


def written(
    setting: Setting, case: Case, shown: Shown, operators: Sequence[str], parent: Path, stem: str, known: Findings
) -> tuple[str | None, str]:
    """The new folder, which appears only once its script has shown the fault; and what the script said."""
    if isinstance(shown, WrongResult):
        shown = from_inputs_alone(case, shown)
    with writing(parent):
        parent.mkdir(parents=True, exist_ok=True)
        with scratch_beside(parent / "new") as scratch:
            scratch.mkdir()
            model = _write_data(setting.backend, case, shown, scratch)
            (scratch / "repro.py").write_text(_script(setting, operators, case, shown, model), "utf-8")
            files = sorted(path.name for path in scratch.iterdir())
            (scratch / "report.md").write_text(bug_report(case, shown, _facts(setting), known, files), "utf-8")
            verified, message = _try(setting.backend, scratch, 2 * setting.timeout + 30)
            if not verified:
                return None, f"the script doesn't show it with the runtime alone ({message})"
            names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
            return str(scratch.rename(next(parent / name for name in names if not (parent / name).exists()))), message


def _facts(setting: Setting) -> dict[str, str | None]:
    # The command that reached it names the user's machines, which a bug report shouldn't.
    device, backend = replace(setting.device or Device(), remote=None), setting.backend
    return {"Runtime": f"{backend.name}, {backend.version()}", "Processor": backend.cpu(), "Device": device.describe()}


def _write_data(backend: Backend, case: Case, shown: Shown, scratch: Path) -> str:
    """Returns the name of the model's file."""
    content = backend.model_file(case.graph)
    model = f"model.{'circle' if content[4:8] == b'CIR0' else case.graph.format}"
    (scratch / model).write_bytes(content)
    archives = {"inputs": case.sample, "expected": _exact_outputs(case, shown)}
    if isinstance(backend, Recorded) and isinstance(shown, WrongResult):
        archives["observed"] = {tensor.name: shown.observed[tensor] for tensor in shown.judgement.graph.outputs}
        expected = [archives["expected"][tensor.name] for tensor in case.graph.outputs]
        (scratch / "repro.h").write_text(c_arrays(content, case.inputs, expected), "ascii")
    for name, arrays in archives.items():
        with open(scratch / f"{name}.npz", "wb") as stream:
            write_arrays(stream, {array_key(key): values for key, values in arrays.items()})
    return model


def _script(setting: Setting, operators: Sequence[str], case: Case, shown: Shown, model: str) -> str:
    backend = setting.backend
    what = shown.reason if isinstance(shown, RuntimeFailure) else shown.fault.summary
    facts = [backend.version(), *[*_facts(setting).values()][1:]]
    script = Script(
        f"{' + '.join(operators)} on {backend.name} ({'; '.join(filter(None, facts))}): {' '.join(what.split())}.",
        backend.reproducer(setting.options).rstrip(),
        model,
        [array_key(tensor.name) for tensor in case.graph.inputs],
        [array_key(tensor.name) for tensor in case.graph.outputs],
    )
    if isinstance(shown, RuntimeFailure):
        return script.fails(setting.timeout)
    worst, region = shown.record.worst, shown.record.region
    assert worst is not None
    slot = case.graph.outputs.index(worst.tensor)
    if shown.fault.kind == "overflow":
        return script.overflows(slot)
    expected, allowance = shown.judgement.outputs[worst.tensor]
    if shown.fault.kind == "rounding":
        misrounded = np.mean(shown.observed[worst.tensor].reshape(expected.stored.shape) != expected.stored)
        return script.biased(slot, _MENDED_SHARE * float(misrounded))
    # The script compares with rounded values, and quantized ones differ by whole steps.
    overall = region.could_hide if region else float(np.max(allowance))
    if worst.tensor.quantization and not worst.mismatch:
        steps = abs(worst.observed - int(expected.stored[worst.position]))
        if steps <= overall:
            # It is beyond its allowance, but not as seen from the rounded value.
            return script.beyond(slot, min(worst.allowance, steps - 0.5), worst.position)
    if worst.mismatch or worst.error > overall:
        return script.beyond(slot, overall, None)
    return script.beyond(slot, worst.allowance, worst.position)


def _exact_outputs(case: Case, shown: Shown) -> dict[str, Array]:
    if isinstance(shown, WrongResult):
        return {tensor.name: expected.stored for tensor, (expected, _) in shown.judgement.outputs.items()}
    # A loop that hangs the runtime would hold up the reference too.
    if shown.kind != "hung":
        with contextlib.suppress(Unsupported):
            return dict(zip(case.graph.named_outputs(), Evaluator().run(case.graph, case.inputs), strict=True))
    return {}


def _try(backend: Backend, folder: Path, timeout: float) -> tuple[bool, str]:
    done = backend.run_script(folder, timeout)
    if done["status"] is None:
        return False, "it didn't finish"
    marked = [line for line in done["errors"].splitlines() if line.startswith(MARK)]
    if done["status"] == 1 and marked:
        return True, marked[-1].removeprefix(MARK).strip()
    return False, ["", *(done["errors"] + done["output"]).strip().splitlines()][-1]
