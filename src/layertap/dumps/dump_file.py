"""A file of a dump, as the formats see it."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from layertap.base import textfiles
from layertap.dumps.recording import Item

#: The number of elements of the model's tensor that a text names; None if it names none.
Sizes = Callable[[str], int | None]
#: Such as `output.3`.
NUMBERED = re.compile(r"(.*)\.(\d+)")

_RAW_SUFFIXES = (".raw", ".bin", ".dat")
_TEXT_SUFFIXES = (".log", ".txt", ".json")


@dataclass
class DumpFile:
    path: Path
    #: Its path inside the dump's folder, or else its file name.
    name: str
    sizes: Sizes

    @functools.cached_property
    def head(self) -> bytes:
        """Its first bytes."""
        return textfiles.first_bytes(self.path)

    @property
    def is_named_as_raw(self) -> bool:
        return self.path.suffix.lower() in _RAW_SUFFIXES or bool(NUMBERED.fullmatch(self.path.name))

    @functools.cached_property
    def is_text(self) -> bool:
        # A serial line starts with noise, so a log's name counts for more than its first bytes.
        if self.path.suffix.lower() in _TEXT_SUFFIXES:
            return True
        if self.is_named_as_raw and not re.search(rb"\d[\s,]", self.head):
            return False
        return textfiles.is_text(self.head)

    @functools.cached_property
    def opening(self) -> str:
        """Its first characters after any blank space; none if it is no text."""
        return textfiles.opening(self.head) if self.is_text else ""

    def named(self, item: Item) -> Item:
        """The only tensor in this file, under the name or the position that the file's name gives."""
        suffix, names_a_tensor = self.path.suffix, self.sizes(self.name)
        numbered = NUMBERED.fullmatch(self.name)
        if numbered and not names_a_tensor:
            return item.at("input" if "input" in numbered[1].lower() else "output", int(numbered[2]))
        if names_a_tensor and suffix.lower() not in (*_RAW_SUFFIXES, ".npy"):
            return item.called(unquote(self.name))
        return item.called(unquote(self.name.removesuffix(suffix)))
