"""`Backend.reproducer`, by the backend's name."""

from collections.abc import Mapping
from typing import Any

from layertap.backends.catalog import open_backend


def snippet(backend: str, given: Mapping[str, Any]) -> str:
    with open_backend(backend, isolate=False) as opened:
        return opened.reproducer(given)
