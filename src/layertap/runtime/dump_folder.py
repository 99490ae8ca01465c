"""The dump folder, laid out as by Arm NN's Android driver. Nothing that fails here stops an inference."""

import contextlib
import re
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from layertap.base.errors import InputError, LayertapWarning
from layertap.base.files import PathLike, atomic_write, move_if_free, writing
from layertap.dumps.dot import dot
from layertap.dumps.formats import android
from layertap.dumps.profile import Profile
from layertap.graph import Array, Graph

# Files under a timestamp have two numbers in front, and belong to no network.
_OF_A_NETWORK = re.compile(r"([0-9]+)_(networkgraph\.dot|profiling\.json|network\.armnn|[0-9]+\.dump_.*)")


class DumpFolder:
    """The files of one network."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path)
        self._stamp = "{}_{}".format(*divmod(time.monotonic_ns(), 10**9))
        self._pending = self._path / f"{self._stamp}_networkgraph.dot"
        self._requests = self.id = 0

    @contextlib.contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            with writing(self._path):
                yield
        except InputError as error:
            warnings.warn(f"The dump folder is incomplete. {error}", LayertapWarning, stacklevel=3)

    def before_loading(self, graph: Graph) -> None:
        with self._trying():
            self._path.mkdir(parents=True, exist_ok=True)
            self._write(f"{self._stamp}_getSupportedOperations.txt", self._stamp + "\n")
            self._write(self._pending.name, dot(graph))

    def after_loading(self, lowest_id: int) -> None:
        """Take the next free id. Renaming the graph claims it, also against another process."""
        self.id = lowest_id
        with self._trying():
            taken = [int(found[1]) for file in self._path.iterdir() if (found := _OF_A_NETWORK.fullmatch(file.name))]
            self.id = max([lowest_id, *(number + 1 for number in taken)])
            while not move_if_free(self._pending, self._path / f"{self.id}_networkgraph.dot"):
                self.id += 1

    def request(self, inputs: Sequence[Array]) -> None:
        self._requests += 1
        self._tensors("Input", inputs)

    def result(self, outputs: Sequence[Array], profile: Profile) -> None:
        self._tensors("Output", outputs)
        # Rewriting it each time would cost the square of the number of requests.
        if self._requests.bit_count() == 1:
            self.profile(profile)

    def profile(self, profile: Profile) -> None:
        with self._trying():
            self._write(f"{self.id}_profiling.json", profile.armnn_json())

    def _tensors(self, side: str, arrays: Sequence[Array]) -> None:
        for position, values in enumerate(arrays):
            if values.dtype.hasobject and not values.size:
                continue  # The runtime couldn't hand it over.
            with (
                self._trying(),
                atomic_write(self._path / android.file_name(self.id, self._requests, side, position)) as stream,
            ):
                android.write_tensor(stream, values)

    def _write(self, name: str, text: str) -> None:
        with atomic_write(self._path / name) as stream:
            stream.write(text.encode())
