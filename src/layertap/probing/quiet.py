"""Loading a model in this process without the runtime's greetings."""

import os
import threading
from collections.abc import Collection

from layertap.graph import Graph, Layer
from layertap.probing.probe import Probe, Suspect

_loading = threading.Lock()


def quiet_probe(suspect: Suspect, graph: Graph, taps: bool | Collection[Layer]) -> Probe:
    """A runtime in this process would greet on the standard error."""
    with _loading, open(os.devnull, "wb") as nowhere:
        saved = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            return Probe(suspect, graph, taps)
        finally:
            os.dup2(saved, 2)
            os.close(saved)
