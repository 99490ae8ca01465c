"""`fix` for a runtime's faults: check, rewrite each faulty layer into one that is right there, and check again."""

import itertools
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from layertap import models
from layertap.backends.base import Backend
from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.commands.check.job import Job, open_job
from layertap.commands.check.options import CheckOptions
from layertap.commands.check.steps import check_live
from layertap.commands.check.whole import Checked, check_job
from layertap.commands.fix.choosing import Plan, adds_no_float, example, most_general, plans
from layertap.commands.fix.costs import exact_outputs, figures
from layertap.commands.fix.options import FixOptions
from layertap.commands.options import SharedOptions
from layertap.commands.outline import subgraph_numbers
from layertap.graph import Array, Graph
from layertap.inputs.labels import read_labels
from layertap.judging.fault import Fault, output_names
from layertap.judging.observation import Sample
from layertap.probing.cure import small_case
from layertap.probing.smallest_case import working_layers
from layertap.results.check import CheckResult, Finding
from layertap.results.fix import Change, FixResult
from layertap.rewrites.apply import Applied

#: A mended layer can bring to light a fault that it hid. And so many samples are checked, unless --samples says.
_MOST_ROUNDS, _USUAL_SAMPLES = 3, 8


def fix_kernels(
    model: PathLike | Graph, inputs: Any, output: PathLike, backend: str | Backend | None, options: FixOptions
) -> FixResult:
    shared = {each.name: getattr(options, each.name) for each in fields(SharedOptions)}
    checking = CheckOptions(**shared, observed=options.observed, map=options.map)
    with open_job(model, backend, inputs, checking) as job, tempfile.TemporaryDirectory(prefix="layertap-") as scratch:
        data = job.samples
        labels = _labels(job, options)
        if job.samples and options.observed is None:
            job = replace(
                job, samples=replace(job.samples, count=min(len(job.samples), options.samples or _USUAL_SAMPLES))
            )
        job = replace(job, rules=replace(job.rules, seeks_workarounds=False))
        mender = _Mender(job, options, Path(scratch, f"fixed{Path(output).suffix}"))
        result = mender.run()
        if result.changes:
            if data and options.observed is None:
                _measure(result, job, mender.graph, list((data if labels is not None else job.samples) or ()), labels)
            models.save(mender.graph, output)
            result.output = os.fspath(output)
    return result


@dataclass
class _Mender:
    job: Job
    options: FixOptions
    #: Where the model is written between rounds, so that what is checked is a real file.
    path: Path

    def __post_init__(self) -> None:
        self.graph, self._say = self.job.graph, self.options.progress or (lambda _: None)
        self._numbers = {tensor.name: layer.index for layer in self.graph.operations for tensor in layer.outputs}

    def run(self) -> FixResult:
        self._say("Checking the model")
        first = checked = check_job(self.job)
        given = first.result
        result = FixResult(given.model, given.backend, None, None, runtime=given.runtime, inputs=given.inputs)
        result.faults_before, result.proved_samples = len(given.findings), given.samples
        result.proved = self.options.observed is None
        for _ in range(_MOST_ROUNDS if result.proved else 1):
            before, changes = self.graph, [*self._mended(checked, result)]
            if not changes:
                break
            if result.proved:
                self._say("Checking the rewritten model")
                again = self._check_written()
                if again.result.failure or len(again.result.findings) > len(checked.result.findings):
                    self.graph = before
                    result.notes.append(
                        "Some rewrites were right alone, but not in the whole model, and were left out."
                    )
                    break
                checked = again
            result.changes += changes
        self._conclude(result, checked.result)
        return result

    def _check_written(self) -> Checked:
        models.save(self.graph, self.path)
        written = models.load(self.path, self.options.signature)
        self.graph = written
        return check_job(replace(self.job, graph=written, numbers=subgraph_numbers(written)))

    def _mended(self, checked: Checked, result: FixResult) -> Iterator[Change]:
        main = checked.graphs[0]
        for fault in main.faults:
            self._say(f"Rewriting layer {fault.indices[-1]}")
            # Without a runtime to ask, a rewrite somewhere in a region would be a blind guess.
            is_vague = not result.proved and len(fault.layers) > 1 and not fault.cause
            if is_vague or (sample := self._sample(fault, main.samples)) is None:
                continue
            values = example(self.graph, sample)
            if result.proved:
                offered = self._proven(fault, main.judgement.graph, sample)
            else:
                offered = (plan for plan, _ in plans(fault, self.graph, values, self._allows))
            if chosen := most_general(offered, self.graph, values):
                plan, changes, holds_for_all_sizes = chosen
                self.graph = changes[-1].graph
                if not holds_for_all_sizes:
                    shapes = ", ".join(f"{name} {list(each.shape)}" for name, each in sample.items())
                    result.interface_changes = [f"A rewrite holds only for the shapes of the inputs given: {shapes}."]
                yield self._change(fault, plan, changes)

    def _sample(self, fault: Fault, samples: Any) -> Sample | None:
        if self.options.observed is None:
            return next(itertools.islice(samples, fault.sample, None))
        seen = fault.evidence.observed if fault.evidence else {}
        inputs = self.graph.named_inputs()
        return (
            {name: seen[tensor] for name, tensor in inputs.items()}
            if all(each in seen for each in inputs.values())
            else None
        )

    def _allows(self, change: Applied) -> bool:
        return not self.options.integer_only or adds_no_float(change)

    def _proven(self, fault: Fault, graph: Graph, sample: Sample) -> Iterator[Plan]:
        """Those that `check` passes on the fault's smallest case."""
        job = self.job
        case = small_case(job.suspect, graph, fault, sample, job.rules)
        if case is None:
            return
        values = example(case.graph, case.sample)
        offered = plans(fault, case.graph, values, self._allows)
        if fault.kind == "kernel" and len(needed := working_layers(case)) > len(fault.layers):
            # It shows only after other layers, so the runtime may have fused them in spite of their taps.
            fused = replace(fault, kind="fusion", layers=needed)
            offered = itertools.chain(offered, plans(fused, case.graph, values, self._allows))
        for plan, changes in offered:
            tried = check_live(job.suspect, changes[-1].graph, 0, [case.sample], replace(job.rules, seeks_causes=False))
            is_judged = not any(record.why_unchecked for record in tried.judgement.records.values())
            if is_judged and not (tried.faults or tried.failure or tried.fusion.verdict == "differs"):
                yield plan

    def _change(self, fault: Fault, plan: Plan, changes: Sequence[Applied]) -> Change:
        old = changes[0].old
        # The numbers are the given model's, also for a layer that an earlier rewrite made.
        names = [name for tensor in old.outputs for name in (tensor.name, tensor.name.rpartition("/")[0])]
        index = next((self._numbers[name] for name in names if name in self._numbers), None)
        words = ", and ".join(step.rewrite.words for step in plan)
        return Change(
            "rewrite", [] if index is None else [index], [old.operator], output_names([old]), words, fault.cause
        )

    def _conclude(self, result: FixResult, last: CheckResult) -> None:
        if not result.proved:
            result.reason = _no_rewrite(last.findings, last) if not result.changes else None
            return
        result.faults_after = len(last.findings)
        result.meets_target = bool(result.changes) and last.verdict == "ok"
        if last.findings:
            result.reason = _no_rewrite(last.findings, last)
        elif last.failure:
            result.reason = f"The runtime gave no result ({last.failure.kind}): {last.failure.reason}"
        elif last.verdict != "ok":
            result.reason = "No layer is wrong, but not all could be judged. `check` says which."
        elif not result.changes:
            result.reason = "No layer is wrong on this runtime. For a bad quantization, add --float TWIN."


def _no_rewrite(findings: Sequence[Finding], result: CheckResult) -> str:
    if not findings:
        return "No layer is wrong in this dump."
    operators = {(layer.subgraph, layer.index): layer.operator for layer in result.layers}
    named = [f"{operators[each.subgraph, each.layers[-1]]} ({each.tensors[-1]})" for each in findings[:6]]
    inside = " Layers inside control flow are not rewritten." * any(
        each.subgraph != result.layers[0].subgraph for each in findings
    )
    more = " and more" * (len(findings) > len(named))
    return f"No equivalent form was found that is right, for {', '.join(named)}{more}.{inside}"


def _labels(job: Job, options: FixOptions) -> Array | None:
    if options.labels is None:
        return None
    if job.samples is None or options.observed is not None:
        raise InputError("--labels needs the model to be run, which a dump can't. Leave it out.")
    return read_labels(options.labels, job.samples, math.prod(job.graph.outputs[0].shape[1:]))


def _measure(result: FixResult, job: Job, fixed: Graph, samples: Sequence[Sample], labels: Array | None) -> None:
    exact = exact_outputs(job.graph, samples)
    result.before, result.after = (
        figures(job.suspect, graph, _size(graph), samples, exact, labels) for graph in (job.graph, fixed)
    )


def _size(graph: Graph) -> int:
    with tempfile.TemporaryDirectory(prefix="layertap-") as folder:
        models.save(graph, Path(folder, f"model.{graph.format}"))
        return sum(path.stat().st_size for path in Path(folder).iterdir())
