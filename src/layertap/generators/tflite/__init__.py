"""Generators of TFLite models. Importing a family adds its operators to CASES."""

import functools
from collections.abc import Iterator

from layertap.dialects.quantized import MOVING
from layertap.generators.choices import Whole
from layertap.generators.generator import Generator
from layertap.generators.tflite import control, elementwise, movement, recurrent, reductions, sparse, weighted
from layertap.generators.tflite.chains import CHAINED, ChainMaker
from layertap.generators.tflite.maker import CASES, Maker
from layertap.probing.smallest_case import Case

__all__ = [
    "CASES",
    "Maker",
    "control",
    "elementwise",
    "generators",
    "movement",
    "recurrent",
    "reductions",
    "sparse",
    "weighted",
]

#: These have the most options, so a fault in them shows in the fewest probes.
_WEIGHTS = dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"), 3.0)
_WEIGHTS |= {operator: 3.0 for operator in CASES if "LSTM" in operator or "RNN" in operator or "RESIZE" in operator}


def generators() -> Iterator[Generator]:
    for operator, (_, kinds) in CASES.items():
        for kind in kinds:
            # Nearly all of real models' work is in these operators and types.
            is_common = operator in CHAINED and kind in ("float32", "int8")
            make = functools.partial(_case, Maker, operator, kind)
            yield Generator("tflite", operator, kind, make, weight=_weight(operator, kind, is_common))
            if is_common:
                yield Generator("tflite", operator, kind, functools.partial(_case, ChainMaker, operator, kind), True)


def _weight(operator: str, kind: str, is_common: bool) -> float:
    if operator in MOVING:
        # One kernel usually moves all types.
        return 2 if is_common else 1 if kind in ("float32", "int8") else 0.4
    # Rescaling is where most faults are.
    return _WEIGHTS.get(operator, 2.5 if is_common or kind == "int8" else 1)


def _case(maker: type[Maker], operator: str, kind: str, whole: Whole) -> Case:
    made = maker(operator, whole, kind, hard=True)
    return Case(made.graph, list(made.feeds.values()))
