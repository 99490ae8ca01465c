"""Results as strict JSON."""

import dataclasses
import json
import math
from typing import Any

from layertap.analysis.results import CheckResult

CHECK_FORMAT = "layertap.check/1"


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    if isinstance(value, bytes | bytearray):
        return value.hex()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_json(result: CheckResult) -> str:
    document = {"format": CHECK_FORMAT, "verdict": result.verdict, **_strict(result)}
    return json.dumps(document, indent=1, allow_nan=False) + "\n"
