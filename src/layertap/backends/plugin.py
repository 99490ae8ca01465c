"""What a backend's file imports. These names are public, as far as docs/backends.md describes them."""

from layertap.backends.worker.adapter import Adapter, BadOption
from layertap.backends.worker.entry import Entry

__all__ = ["Adapter", "BadOption", "Entry"]
