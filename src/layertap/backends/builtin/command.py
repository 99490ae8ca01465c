"""Any program that runs a model, such as a script around ssh or adb, as a backend."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layertap.backends.base import Backend, Program
from layertap.backends.worker.entry import Entry, Internals
from layertap.backends.worker.process import OWN_GROUP, kill_group
from layertap.base import shell
from layertap.base.errors import InputError, RuntimeFailure
from layertap.base.files import writing

if TYPE_CHECKING:
    from layertap.graph import Array, Graph

_USAGE = "Give --backend-option run='./on_board.sh {model} {inputs} {outputs}'."
#: A shell's statuses for a program that it can't start; and the lowest by which Windows reports a crash.
_NOT_RUNNABLE, _WINDOWS_CRASH = (126, 127, 9009), 0xC0000000
_LOG_LINES = 8

_REPRODUCER = """\
import glob
import re
import shlex
import subprocess
import tempfile


def run(path, inputs):
    with tempfile.TemporaryDirectory() as given, tempfile.TemporaryDirectory() as results:
        for position, values in enumerate(inputs):
            {save}
        places = dict(model=path, inputs=given, outputs=results)
        quote = '"{{}}"'.format if os.name == "nt" else shlex.quote
        line = re.sub(r"{{(model|inputs|outputs)}}", lambda found: quote(places[found[1]]), {line!r})
        subprocess.run(line, shell=True, check=True, cwd={folder!r})
        files = sorted(glob.glob(results + "/*"), key=lambda name: (len(name), name))
        like = np.load(os.path.join(HERE, "expected.npz"))
        names = [re.sub(r"^(out(put)?_?)?|[.](bin|raw|npy)$", "", os.path.basename(file)) for file in files]
        if names != [str(position) for position in range(len(like))] or not all(
            file.endswith(".npy") or os.path.getsize(file) == like[name].nbytes for file, name in zip(files, like)
        ):
            # It answered in another format, such as a log, which layertap reads.
            convert = [sys.executable, "-m", "layertap", "convert", results, "--model", path, "-q"]
            subprocess.run([*convert, "-i", os.path.join(HERE, "inputs.npz"), "-o", given + "/read.npz"], check=True)
            return [np.load(given + "/read.npz")[name] for name in OUTPUTS]
        return [
            np.load(file) if file.endswith(".npy") else np.fromfile(file, like[name].dtype).reshape(like[name].shape)
            for file, name in zip(files, like)
        ]
"""


class Command(Backend):
    name = "command"

    def __init__(self, timeout: float, remote: str | None) -> None:
        self._timeout, self.remote = timeout, remote

    def version(self) -> str:
        return "your own program"

    def load(self, graph: Graph, options: Mapping[str, Any]) -> Program:
        if self.remote:
            raise InputError("The command backend's own command reaches the device. Leave --remote out.")
        if unknown := options.keys() - {"run", "inputs"}:
            raise InputError(f"command has no option {min(unknown)!r}. It takes run, and inputs (raw or npy).")
        if not all(place in options.get("run", "") for place in ("{model}", "{inputs}", "{outputs}")):
            raise InputError(
                f"The command backend needs a command line with {{model}}, {{inputs}} and {{outputs}}. {_USAGE}"
            )
        if options.get("inputs", "raw") not in ("raw", "npy"):
            raise InputError(f"The backend option inputs must be raw or npy, not {options['inputs']!r}.")
        return _CommandProgram(graph, options["run"], options.get("inputs") == "npy", self._timeout)

    def reproducer(self, options: Mapping[str, Any]) -> str:
        if options.get("inputs") == "npy":
            save = 'np.save(f"{given}/{position}.npy", values)'
        else:
            save = 'values.tofile(f"{given}/{position}.bin")'
        return _REPRODUCER.format(save=save, line=str(options["run"]), folder=os.getcwd())


class _CommandProgram(Program):
    """Loading calls nothing: each inference is one call, on a model file whose path stays the same."""

    copies = "it runs in another program"

    def __init__(self, graph: Graph, template: str, as_npy: bool, timeout: float) -> None:
        from layertap import models

        self._graph, self._template, self._as_npy, self._timeout = graph, template, as_npy, timeout
        model = models.runnable(graph)
        self._scratch = tempfile.TemporaryDirectory(prefix="layertap-")
        self._model = model.resolve() if isinstance(model, Path) else Path(self._scratch.name, f"model.{graph.format}")
        if isinstance(model, bytes):
            with writing(self._model):
                self._model.write_bytes(model)
            if graph.format == "tflite":
                # A log goes by the numbers that tensors and layers have in the file that was sent.
                self._graph = models.load(self._model)

    def run(self, inputs: Sequence[Array], targets: Sequence[Array | None] = ()) -> list[Array]:
        import numpy as np

        from layertap.dumps.matching import Matched

        places = {"model": self._model, **{side: Path(self._scratch.name, side) for side in ("inputs", "outputs")}}
        with writing(self._scratch.name):
            for side in ("inputs", "outputs"):
                shutil.rmtree(places[side], ignore_errors=True)
                places[side].mkdir()
            for position, values in enumerate(inputs):
                if self._as_npy:
                    np.save(places["inputs"] / f"{position}.npy", values)
                else:
                    (places["inputs"] / f"{position}.bin").write_bytes(values.tobytes())
        began = time.perf_counter()
        printed = self._call(
            re.sub(r"\{(model|inputs|outputs)\}", lambda found: shell.quoted(str(places[found[1]])), self._template)
        )
        self.seconds = time.perf_counter() - began
        try:
            given = dict(zip(self._graph.named_inputs(), inputs, strict=True))
            matched = Matched(self._graph, places["outputs"], given=[given], were_sent=True)
            results = next(iter(matched)).values
            if matched.doubts:
                raise InputError(f"{next(iter(matched.doubts))}.")
            missing = [
                f"{position} ({tensor.name!r})"
                for position, tensor in enumerate(self._graph.outputs)
                if tensor not in results
            ]
            if missing:
                raise InputError(f"It wrote no output {', '.join(missing[:3])}. Write each as <position>.bin.")
        except InputError as error:
            raise RuntimeFailure(Command.name, "refused", "\n".join([str(error), *printed])) from None
        # A copy, since the next call replaces the files.
        return [np.array(results[tensor]) for tensor in self._graph.outputs]

    def _call(self, line: str) -> list[str]:
        """The last lines that it printed."""
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(line, shell=True, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **OWN_GROUP)
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(self._timeout)
            finally:
                status = process.returncode
                if status is None:
                    kill_group(process)
                    process.wait()
            log.seek(max(0, log.seek(0, os.SEEK_END) - 2**13))
            printed = log.read().decode(errors="replace").strip().splitlines()[-_LOG_LINES:]
        if status in _NOT_RUNNABLE:
            raise InputError(
                f"The command can't be run: {' '.join(printed)}. Check its path, and that it is executable."
            )
        if status is None:
            raise RuntimeFailure(Command.name, "hung", "\n".join([f"no result within {self._timeout:g} s", *printed]))
        if status:
            # A shell reports a signal as 128 plus its number.
            kind = "crashed" if status < 0 or 128 < status < 160 or status >= _WINDOWS_CRASH else "refused"
            raise RuntimeFailure(Command.name, kind, "\n".join([f"it exited with status {status}", *printed]))
        return printed

    def reset(self) -> None:
        """Every call starts afresh."""

    def close(self) -> None:
        self._scratch.cleanup()


ENTRY = Entry(
    name=Command.name,
    summary="A program of yours, such as a script around adb",
    formats=("tflite", "onnx"),
    resizes=False,
    internals=Internals(rank=90, open=Command, only_by_name=True),
)
