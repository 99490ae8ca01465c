"""Where the values of debug layers go: a callback, files, or the standard output."""

import itertools
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from layertap.base.files import PathLike, safe_name, write_new, writing
from layertap.dumps.formats.armnn import record
from layertap.graph import Array, Layer

Callback = Callable[[int, int, Array], object]


class DebugOutput:
    def __init__(self, to_file: bool | PathLike) -> None:
        self.callback: Callback | None = None
        self.prints = True
        self.folder: Path | None = None
        self._written: Counter[str] = Counter()
        if to_file:
            with writing(tempfile.gettempdir() if to_file is True else to_file):
                self.folder = Path(tempfile.mkdtemp(prefix="layertap-debug-") if to_file is True else to_file)
                self.folder.mkdir(parents=True, exist_ok=True)
            print(f"Debug records are written to {self.folder}", file=sys.stderr)

    def emit(self, layer: Layer, slot: int, values: Array) -> None:
        assert layer.guid is not None
        pieces = record(layer.guid, layer.name, slot, values) if self.folder or self.prints else ()
        if self.folder:
            # Arm NN's name for a layer's first record; later slots and inferences, which it loses, get a suffix.
            stem = safe_name(layer.name) + (f".slot{slot}" if slot else "")
            self._written[stem] += 1
            names = (stem + (f".run{n}" if n > 1 else "") + ".numpy" for n in itertools.count(self._written[stem]))
            with writing(self.folder):
                write_new(self.folder, names, lambda stream: stream.writelines(piece.encode() for piece in pieces))
        elif self.prints:
            sys.stdout.writelines(pieces)
            sys.stdout.flush()
        if self.callback:
            self.callback(layer.guid, slot, values)
