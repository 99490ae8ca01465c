"""The check of a whole model in this process: on a backend, or from a dump."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from layertap.backends.catalog import entry
from layertap.commands.check.assemble import assemble
from layertap.commands.check.bodies import with_bodies
from layertap.commands.check.dump_next import dump_next
from layertap.commands.check.job import Job
from layertap.commands.check.steps import CheckedGraph, check_dump, check_live
from layertap.dialects import is_stateful
from layertap.results.check import CheckResult, Device, Observed


@dataclass(frozen=True)
class Checked:
    result: CheckResult
    #: What the result was assembled from. Empty if the model was checked in parts, which are not kept.
    graphs: Sequence[CheckedGraph] = ()


def check_job(job: Job) -> Checked:
    checked = _on_backend(job) if job.options.observed is None else _from_dump(job)
    result = checked.result
    result.inputs = job.samples.describe() if job.samples else dict.fromkeys(job.graph.named_inputs(), "the dump")
    result.notes += _notes(job, result)
    result._outline = job.outline
    return checked


def _on_backend(job: Job) -> Checked:
    suspect = job.suspect
    assert job.samples is not None
    if job.options.layers or job.options.max_memory is not None:
        from layertap.commands.check.in_parts import check_in_parts

        checked = Checked(check_in_parts(job, job.samples))
    else:
        main = check_live(suspect, job.graph, job.numbers[job.graph], job.samples, job.rules)
        model = with_bodies(main, suspect, job.numbers, job.rules)
        checked = Checked(assemble(job.label, suspect.backend, model), model.graphs)
    result, backend = checked.result, suspect.runtime.backend(suspect.backend)
    options = {key: str(value) for key, value in suspect.options.model_options[suspect.backend].items()}
    result.device = replace(result.device or Device(), remote=backend.remote, options=options)
    if result.failure is None or result.failure.kind == "refused":
        result.runtime, result.device.cpu = backend.version(), backend.cpu()
    return checked


def _from_dump(job: Job) -> Checked:
    from layertap.commands.check.compiled import read_names, refuse_compiled
    from layertap.dumps.ages import older_than
    from layertap.dumps.matching import Matched

    graph, options = job.graph, job.options
    refuse_compiled(graph, job.label)
    names = options.map if options.map is None or isinstance(options.map, Mapping) else read_names(options.map, graph)
    matched = Matched(graph, options.observed or "", names, job.samples)
    main = check_dump(job.suspect, graph, job.numbers[graph], matched, options.samples, job.rules)
    model = with_bodies(main, None, job.numbers, job.rules)
    result, recording = assemble(job.label, job.suspect.backend, model), matched.recording
    result.observed = Observed(
        recording.path,
        recording.format,
        len(matched.tensors - set(graph.inputs)),
        list(matched.unmatched),
        list(matched.assumed),
        recording.cut_off,
        dump_next(main.judgement),
        list(matched.damaged),
        list(matched.doubts),
    )
    result.notes += [*recording.notes, *filter(None, [older_than(matched.files, Path(job.label))])]
    return Checked(result, model.graphs)


def _notes(job: Job, result: CheckResult) -> list[str]:
    graph, notes = job.graph, []
    if graph.other_entries:
        notes.append(f"Other signatures were not checked: {', '.join(graph.other_entries)}. Use --signature.")
    if graph.settings and not result.observed and not entry(result.backend).internals.package_options:
        notes.append(f"The package's settings are for onert, and {result.backend} has no use for them.")
    carried_over = (job.rules.stateful or result.observed) and result.samples > 1
    if any(map(is_stateful, graph.operations)) and not carried_over and not result.failure:
        notes.append("The model has state. To check that it is carried over, give several samples and --stateful.")
    if result.observed and len(result.findings) > max(2, 0.8 * result.observed.matched):
        notes.append("Nearly everything is wrong: is this the dump of another model, or of other weights?")
    return notes
