"""Results as strict JSON."""

import dataclasses
import json
import math
from typing import Any


def strict(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null."""
    if dataclasses.is_dataclass(value):
        value = {key: each for key, each in vars(value).items() if not key.startswith("_")}
    if isinstance(value, dict):
        return {key: strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [strict(each) for each in value]
    if isinstance(value, bytes | bytearray):
        return value.hex()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(command: str, result: Any) -> str:
    verdict = {"verdict": result.verdict} if hasattr(result, "verdict") else {}
    document = {"format": f"layertap.{command}/1", **verdict, **strict(result)}
    return json.dumps(document, indent=1, allow_nan=False) + "\n"
