"""`sweep`: probe, look into what failed, and again until the time is up."""

import contextlib
import functools
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from layertap import models
from layertap.backends.base import Backend
from layertap.backends.catalog import open_backend
from layertap.backends.worker.entry import Alternative
from layertap.base.errors import InputError, LinkError, RuntimeFailure
from layertap.base.files import safe_name
from layertap.commands.reduce.bug_report import Findings
from layertap.commands.reduce.folder import Setting, written
from layertap.commands.sweep import plan
from layertap.commands.sweep.findings import findings
from layertap.commands.sweep.options import SweepOptions
from layertap.commands.sweep.probing import Prober
from layertap.commands.sweep.table import table
from layertap.dialects import constant_layers, dialect
from layertap.graph import Graph
from layertap.probing.smallest_case import Case
from layertap.probing.workarounds import workarounds
from layertap.results.check import Device, Failure
from layertap.results.loading import load_result
from layertap.results.sweep import SweepFinding, SweepResult
from layertap.sweeping.bench import Bench
from layertap.sweeping.inquiry import Inquiry
from layertap.sweeping.ledger import Ledger
from layertap.sweeping.schedule import Schedule
from layertap.sweeping.trouble import Trouble

#: After Ctrl-C, a fault is shrunk and varied for so many seconds.
_HASTE = 0.25


def sweep(backend: str | Backend, **options: Any) -> SweepResult:
    """Find the faults of `backend` with generated models, or with the layers of the model `like`.

    The keywords are the command line's options. Ctrl-C ends it early, with what was found so far.
    """
    chosen = SweepOptions(**options)
    chosen.validate()
    earlier = None if chosen.known is None else _earlier(chosen.known)
    with contextlib.ExitStack() as stack:
        if not isinstance(backend, Backend):
            backend = stack.enter_context(open_backend(backend, chosen.python, chosen.timeout, remote=chosen.remote))
        graph = chosen.like if isinstance(chosen.like, Graph | None) else models.load(chosen.like, chosen.signature)
        model = (graph, plan.example(graph, chosen)) if graph else None
        ledger = Ledger(plan.generators(backend.name, chosen, model))
        if not ledger.accounts:
            raise InputError("The model has no layer that can be probed alone. Use `check` on it.")
        result = SweepResult(backend.name, backend.version(), Device(backend.cpu(), backend.remote), chosen.seed)
        inquiry = Inquiry(Bench(backend, chosen.backend_options or {}), ledger, chosen.seed)
        prober = Prober(inquiry.bench, ledger, chosen, model, time.monotonic())
        _run(prober, inquiry, result)
        found = findings(inquiry.troubles, earlier, functools.partial(_seek_cures, result, inquiry.bench))
        _assemble(result, prober, inquiry, [finding for finding, _ in found])
        if chosen.output is not None and not result.failure:
            _write_folders(
                result, Setting(backend, inquiry.bench.options, chosen.timeout, result.device), found, chosen
            )
    return result


def _earlier(path: Any) -> SweepResult:
    result = load_result(path)
    if not isinstance(result, SweepResult):
        raise InputError(f"{path} is the result of another command. Give a file that `sweep --json` wrote.")
    return result


def _run(prober: Prober, inquiry: Inquiry, result: SweepResult) -> None:
    tell = prober.options.progress or (lambda doing: None)
    schedule = Schedule(prober.options.time_limit, lambda: time.monotonic() - prober.began)
    try:
        try:
            while True:
                prober.probe(time.monotonic() + schedule.next_round(), len(inquiry.troubles))
                inquiry.settle(schedule.patience, tell)
                if prober.is_done or schedule.is_over:
                    return
        except KeyboardInterrupt:
            result.interrupted = True
            inquiry.settle(
                lambda _: _HASTE, lambda doing: tell(f"Interrupted. {doing}; Ctrl-C again leaves the rest out")
            )
    except KeyboardInterrupt:
        pass
    except (LinkError, RuntimeFailure) as error:
        result.failure = Failure("crashed", str(error))


def _seek_cures(result: SweepResult, bench: Bench, troubles: Sequence[Trouble]) -> None:
    """Among the runtime's own settings. That another runtime is right is no news to one who sweeps this one."""
    if result.failure or result.interrupted:
        return
    try:
        for trouble in (each for each in troubles if each.symptom.trial.wrong):
            case = trouble.symptom.trial.case

            def cures(setting: Alternative, case: Case = case) -> bool:
                other = replace(bench, options={**bench.options, **setting.options})
                return not setting.backend and other.alone(case).status == "right"

            trouble.cure = next(workarounds(bench.backend, bench.options, case.graph, cures), None)
    except KeyboardInterrupt:
        result.interrupted = True


def _assemble(result: SweepResult, prober: Prober, inquiry: Inquiry, found: Sequence[SweepFinding]) -> None:
    ledger, options, placement = inquiry.ledger, prober.options, inquiry.bench.placement
    result.tried, result.seconds = ledger.tried, round(time.monotonic() - prober.began, 1)
    result.findings = [each for each in found if each.kind not in ("crashed", "hung")]
    result.crashes = [each for each in found if each.kind in ("crashed", "hung")]
    result.table, result.arithmetics = table(ledger, result.findings), sorted(ledger.habits)
    assert result.device
    result.device.options = {key: str(value) for key, value in inquiry.bench.options.items()}
    if placement:
        told = {
            "first": placement.first,
            "was_asked": placement.was_asked,
            "name": placement.device,
            "driver": placement.driver,
        }
        result.device = replace(result.device, **told)  # type: ignore[arg-type]
    if prober.model:
        result.like = options.like.name if isinstance(options.like, Graph) else os.fspath(options.like or "")
        result.unjudged_layers = _unjudged(prober.model[0], ledger, is_partial=bool(options.operators))
    if left := sum(len(account.pending) for account in ledger.accounts.values()):
        result.notes.append(f"{left:,} failing probes were not looked into. The table has them.")
    for status, count in (+inquiry.unsteady).items():
        what = "were wrong" if status == "wrong" else status
        result.notes.append(f"{count:,} probes {what} once, and not when run again alone. They count as unchecked.")


def _unjudged(model: Graph, ledger: Ledger, is_partial: bool) -> list[int]:
    graph = dialect(model).grouped(model)
    alone = [each for each in ledger.accounts.values() if not each.generator.chained]
    wanted = {each.generator.layers[0] for each in alone}
    if not is_partial:
        wanted |= {layer.index or 0 for layer in set(graph.operations) - constant_layers(graph)}
    return sorted(wanted - {each.generator.layers[0] for each in alone if each.counts["right"] or each.counts["wrong"]})


def _write_folders(
    result: SweepResult, setting: Setting, found: Sequence[tuple[SweepFinding, Trouble]], options: SweepOptions
) -> None:
    try:
        for number, (finding, trouble) in enumerate(found, 1):
            if options.progress:
                options.progress(f"Writing reproducer {number} of {len(found)}")
            trial = trouble.symptom.trial
            if trial.wrong and trial.wrong.fault.sample:
                finding.no_folder = "it shows only in the second inference, and a reproducer makes one"
                continue
            shown = trial.wrong or RuntimeFailure(result.backend, trial.status, trial.reason)
            names = "-".join(name.rpartition(".")[2] for name in finding.operators[:3])
            known = Findings(
                finding.cause, finding.condition, finding.workaround_code or finding.workaround, finding.optimizers
            )
            stem = safe_name(f"{finding.kind}-{names}-{finding.types[0]}")
            finding.folder, message = written(
                setting, trial.case, shown, trouble.symptom.operators, Path(options.output or ""), stem, known
            )
            finding.no_folder = None if finding.folder else message
    except KeyboardInterrupt:
        result.interrupted = True
