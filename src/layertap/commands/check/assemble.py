"""The step that assembles: from what was found out about each graph to the result that users get."""

from collections.abc import Iterator
from dataclasses import replace

from layertap.commands.check.bodies import CheckedModel
from layertap.commands.check.steps import CheckedGraph
from layertap.dialects import dialect
from layertap.judging.fault import output_names
from layertap.judging.layer_record import LayerRecord
from layertap.judging.measure import Measure, unit
from layertap.results.check import CheckResult, Device, Failure, LayerResult, Region, WorstElement, worse_untouched


def assemble(model: str, backend: str, checked: CheckedModel) -> CheckResult:
    main = checked.graphs[0]
    result = CheckResult(model, backend, samples=main.judgement.samples, precision=main.judgement.precision)
    if main.failure:
        result.failure = Failure(main.failure.kind, main.failure.reason)
    if (run := main.judgement.last_untouched) and run.integer_kernels and main.subgraph == 0:
        untouched, tapped = run.integer_kernels
        result.notes.append(
            f"Integer kernels that the runtime chose: {untouched} without taps, and {tapped} with them."
        )
    result.device = _device(main)
    for graph in checked.graphs:
        result.findings += [fault.finding(graph.subgraph) for fault in graph.faults]
        result.layers += _layers(graph, backend)
        result.regions += _regions(graph)
        result.untouched = worse_untouched(result.untouched, graph.judgement.untouched)
        result.untouched = worse_untouched(result.untouched, graph.fusion.verdict)
        if graph.unexplained:
            result.notes.append(f"No cause was sought for the last {graph.unexplained} findings, for lack of time.")
    if checked.not_run:
        result.notes.append(
            f"Not checked: {checked.not_run} layers in branches that these inputs don't take and can't run."
        )
    result.layers = in_order(result.layers, main.subgraph)
    return result


def _device(main: CheckedGraph) -> Device | None:
    tapped, run = main.judgement.facts.placement, main.judgement.last_untouched
    if tapped is None:
        return None
    untouched = run.placement if run else None
    return Device(
        first=tapped.first,
        was_asked=tapped.was_asked,
        name=tapped.device,
        driver=tapped.driver,
        taken=tapped.taken,
        taken_untouched=untouched.taken if untouched else None,
        reason=(untouched.reason if untouched and untouched.is_idle else None) or tapped.reason,
    )


def in_order(layers: list[LayerResult], main: int) -> list[LayerResult]:
    """The layers of the subgraph `main` first."""
    return sorted(layers, key=lambda layer: (layer.subgraph != main, layer.subgraph, layer.index))


def _regions(graph: CheckedGraph) -> Iterator[Region]:
    for layer, record in graph.judgement.records.items():
        if record.region and (len(record.region.layers) > 1 or layer.subgraphs):
            # A body is checked by itself, which settles what its caller's region could hide.
            settled = bool(layer.subgraphs) and not graph.judgement.facts.recorded
            yield replace(record.region, conclusive=record.region.conclusive or settled).region(graph.subgraph)
    for region in graph.fusion.regions:
        yield region.region(graph.subgraph)


def _layers(graph: CheckedGraph, backend: str) -> Iterator[LayerResult]:
    judgement = graph.judgement
    blamed = {fault.layers[-1] for fault in judgement.faults}
    blamed.update(layer for fault in graph.fusion.faults for layer in fault.layers)
    views = {fault.evidence.layer.index: fault.view for fault in graph.faults if fault.evidence and fault.view}
    for layer, record in judgement.records.items():
        result = _measured(record, graph.subgraph)
        result._view = views.get(layer.index, record.view)
        if layer.subgraphs and record.worst and record.judged_by == "reference" and not record.unchecked:
            result._entered = frozenset(role for role, _ in record.visits)
        if tapped := judgement.facts.placement:
            result.ran_on = tapped.ran_on.get(layer.name)
            result.delegated = None if result.ran_on is None else result.ran_on == tapped.first
        if judgement.last_untouched and (untouched := judgement.last_untouched.placement):
            result.ran_on_untouched = untouched.ran_on.get(layer.name)
        unchecked = record.why_unchecked
        if not judgement.samples and not record.note:
            unchecked = "the runtime gave no result"
        elif layer in judgement.facts.stand_ins:
            unchecked = f"{backend} lacks it, and the reference ran it instead"
        if layer in blamed:
            result.status = "fault"
        elif unchecked or not (record.worst or record.covered):
            result.note = unchecked or record.note or "nothing that depends on it was observed"
        else:
            result.status = "ok" if record.worst else "unobserved"
        yield result


def _measured(record: LayerRecord, subgraph: int) -> LayerResult:
    """The layer's figures, without its status."""
    layer, worst = record.layer, record.worst
    options = dialect(layer).set_options(layer)
    result = LayerResult(subgraph, layer.index or 0, layer.operator, layer.name, output_names([layer]), options)
    result.drift, result.judged_by, result.note = record.drift, record.judged_by, record.note
    result.arithmetic = None if record.asked_for and record.arithmetic == "int8 activations" else record.arithmetic
    if layer.outputs:
        result.unit = unit(worst.tensor if worst else layer.outputs[0])
    if worst:
        result.own_error, result.allowance = worst.error, worst.allowance
        result.wrong, result.elements, result.hardly_tested = worst.wrong, worst.size, not record.exercised
        if worst.size and not worst.mismatch and not dialect(layer).is_random(layer):
            result.worst = _worst_element(worst, record.worst_sample)
    return result


def _worst_element(worst: Measure, sample: int) -> WorstElement:
    # JSON has no complex numbers, and adding 0 makes a number of a bool.
    seen, exact = (str(value) if isinstance(value, complex) else value + 0 for value in (worst.observed, worst.exact))
    return WorstElement(worst.tensor.name, sample, list(worst.position), seen, exact)
