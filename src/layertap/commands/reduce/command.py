"""`reduce`: for each finding, a folder that is ready for a bug report."""

import contextlib
import itertools
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from layertap import models
from layertap.backends.base import Backend
from layertap.backends.snippets import snippet
from layertap.base.errors import InputError
from layertap.base.files import PathLike, safe_name, scratch_beside, writing
from layertap.commands.check.command import CheckOptions, inspected
from layertap.commands.check.graph_check import Evidence
from layertap.commands.check.inspection import Inspection
from layertap.commands.reduce.repro_script import MARK, Script
from layertap.dumps.numpy_files import array_key, write_arrays
from layertap.graph import Array, Graph
from layertap.passes.scramble import scrambled
from layertap.probing.smallest_case import Case, Reduction, Shown
from layertap.reference import Evaluator, Unsupported
from layertap.results.check import CheckResult

_SCRAMBLE_SEEDS = (0, 1, 2, None)
# A biased kernel is called mended when it misrounds less than this share of what it does now.
_MENDED_SHARE = 0.6


@dataclass
class Reproducer:
    #: A finding's kind for a wrong result; "refused", "crashed" or "hung" for a runtime that gave none.
    kind: str
    subgraph: int
    #: The layers that the finding blames, and all that the small model needs; by their index in the original.
    blamed: list[int]
    layers: list[int] = field(default_factory=list)
    operators: list[str] = field(default_factory=list)
    #: None if there is no reproducer; `message` then says why.
    folder: str | None = None
    #: What repro.py printed.
    message: str = ""
    #: What `--scramble` could replace.
    scrambled: Literal["weights and names", "names", "nothing"] | None = None


@dataclass
class ReduceResult:
    check: CheckResult
    reproducers: list[Reproducer]


def reduce(
    model: PathLike | Graph,
    backend: str | Backend | None,
    inputs: Any,
    folder: PathLike,
    scramble: bool = False,
    **options: Any,
) -> ReduceResult:
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise InputError(f"{folder} is a file. Give a folder for the reproducers.")
    settings = CheckOptions(**options)
    with inspected(model, backend, inputs, settings) as inspection:
        writer = _Writer(inspection, settings, Path(folder), scramble)
        return ReduceResult(inspection.result, [writer.write(evidence) for evidence in inspection.evidence])


@dataclass
class _Writer:
    inspection: Inspection
    options: CheckOptions
    folder: Path
    scramble: bool

    def write(self, evidence: Evidence) -> Reproducer:
        finding, failure = evidence.finding, self.inspection.result.failure
        kind = finding.kind if finding else failure.kind if failure else ""
        made = Reproducer(kind, finding.subgraph if finding else 0, finding.layers if finding else [])
        reduction = Reduction(self.inspection, evidence)
        smallest = reduction.smallest()
        if smallest is None or (shown := reduction.shows(smallest[0])) is None:
            made.message = "it doesn't show again in one inference from a fresh state"
            return made
        case, layers = smallest
        made.layers, made.operators = [layer.index or 0 for layer in layers], [layer.operator for layer in layers]
        made.blamed = made.blamed or made.layers
        if self.scramble:
            made.scrambled = "nothing"
            for seed in _SCRAMBLE_SEEDS:
                other = Case(scrambled(case.graph, seed), case.inputs)
                if again := reduction.shows(other):
                    case, shown, made.scrambled = other, again, "names" if seed is None else "weights and names"
                    break
        with writing(self.folder):
            self._save(made, case, shown)
        return made

    def _save(self, made: Reproducer, case: Case, shown: Shown) -> None:
        """The folder appears only once its script has shown the fault."""
        backend = self.inspection.subject.runtime.backend(self.inspection.subject.backend)
        self.folder.mkdir(parents=True, exist_ok=True)
        with scratch_beside(self.folder / "new") as scratch:
            scratch.mkdir()
            content = models.runnable(case.graph, for_one=backend.name == "onert")
            assert isinstance(content, bytes)
            model = f"model.{'circle' if content[4:8] == b'CIR0' else case.graph.format}"
            (scratch / model).write_bytes(content)
            for name, arrays in (("inputs", case.sample), ("expected", _exact_outputs(case, shown))):
                with open(scratch / f"{name}.npz", "wb") as stream:
                    write_arrays(stream, {array_key(key): values for key, values in arrays.items()})
            (scratch / "repro.py").write_text(self._script(made, case, shown, backend, model), "utf-8")
            verified, made.message = _try(backend.python or sys.executable, scratch, 2 * self.options.timeout + 30)
            if not verified:
                made.message = f"the script doesn't show it with the runtime alone ({made.message})"
                return
            where = f"subgraph-{made.subgraph}-" * bool(made.subgraph) + "-".join(map(str, made.blamed[:4]))
            stem = safe_name(f"{made.kind}-layer-{where}")
            names = (self.folder / (stem + (f"-{n}" if n > 1 else "")) for n in itertools.count(1))
            made.folder = str(scratch.rename(next(path for path in names if not path.exists())))

    def _script(self, made: Reproducer, case: Case, shown: Shown, backend: Backend, model: str) -> str:
        subject, record = self.inspection.subject, shown.record
        found = record.finding(0) if record else None
        what = found.summary if found else shown.failure.reason if shown.failure else ""
        script = Script(
            f"{' + '.join(made.operators)} on {backend.name} ({backend.version()}): {' '.join(what.split())}.",
            snippet(backend.name, subject.options.model_options.get(backend.name, {})).rstrip(),
            model,
            [array_key(tensor.name) for tensor in case.graph.inputs],
            [array_key(tensor.name) for tensor in case.graph.outputs],
        )
        if not (found and record and record.worst and shown.judge and shown.observed):
            return script.fails(self.options.timeout)
        worst = record.worst
        slot, (expected, allowance) = (
            case.graph.outputs.index(worst.tensor),
            shown.judge.output_allowances[worst.tensor],
        )
        if found.kind == "overflow":
            return script.overflows(slot)
        if found.kind == "rounding":
            misrounded = np.mean(shown.observed[worst.tensor].reshape(expected.stored.shape) != expected.stored)
            return script.biased(slot, _MENDED_SHARE * float(misrounded))
        # The script compares with rounded values, and quantized ones differ by whole steps.
        overall = record.region.could_hide if record.region else float(np.max(allowance))
        if worst.mismatch or worst.error > overall:
            return script.beyond(slot, overall, None)
        return script.beyond(slot, worst.allowance, worst.position)


def _exact_outputs(case: Case, shown: Shown) -> dict[str, Array]:
    if shown.judge:
        return {tensor.name: expected.stored for tensor, (expected, _) in shown.judge.output_allowances.items()}
    # A loop that hangs the runtime would hold up the reference too.
    with contextlib.suppress(Unsupported):
        if not (shown.failure and shown.failure.kind == "hung"):
            return dict(zip(case.graph.named_outputs(), Evaluator().run(case.graph, case.inputs), strict=True))
    return {}


def _try(python: str, folder: Path, timeout: float) -> tuple[bool, str]:
    try:
        done = subprocess.run(
            [python, folder / "repro.py"], capture_output=True, text=True, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired:
        return False, "it didn't finish"
    marked = [line for line in done.stderr.splitlines() if line.startswith(MARK)]
    if done.returncode == 1 and marked:
        return True, marked[-1].removeprefix(MARK).strip()
    return False, ["", *(done.stderr + done.stdout).strip().splitlines()][-1]
