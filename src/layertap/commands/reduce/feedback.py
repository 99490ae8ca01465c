"""What a mended runtime would give for a recurrent layer.

The judge starts each time step from the runtime's own previous output, so what it expects holds the fault's earlier
results. A reproducer with those values would go on failing once the runtime is mended.
"""

from dataclasses import replace

import numpy as np

from layertap.dialects import is_recurrent
from layertap.judging.measure import measure
from layertap.probing.smallest_case import Case, WrongResult
from layertap.reference import Evaluator, Unsupported

#: Rounding errors feed back too, so a whole sequence may be off by so many times the allowance of one step.
_DRIFT = 16


def from_inputs_alone(case: Case, shown: WrongResult) -> WrongResult:
    worst, judgement = shown.record.worst, shown.judgement
    if worst is None or worst.mismatch or not any(map(is_recurrent, case.graph.operations)):
        return shown
    try:
        results = dict(zip(case.graph.outputs, Evaluator().run(case.graph, case.inputs), strict=True))
    except Unsupported:
        return shown
    outputs = {
        tensor: (expected.giving(results[tensor].astype(np.float64)), allowance)
        for tensor, (expected, allowance) in judgement.outputs.items()
    }
    (expected, allowance), seen = outputs[worst.tensor], shown.observed[worst.tensor]
    # The script must still show a fault that is smaller than that drift.
    tolerance = min(_DRIFT * float(np.max(allowance)), measure(expected, seen, 0.0).error / 2)
    outputs[worst.tensor] = expected, tolerance
    record = replace(shown.record, worst=measure(expected, seen, tolerance), region=None)
    return replace(shown, judgement=replace(judgement, outputs=outputs), record=record)
