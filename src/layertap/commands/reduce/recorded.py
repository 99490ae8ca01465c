"""A reproducer from a dump alone: the blamed layers, with the values that the device gave them and got from them."""

from typing import Any

from layertap.backends.base import Backend
from layertap.commands.check.steps import CheckedGraph
from layertap.dialects import dialect, is_stateful
from layertap.judging.fault import Fault
from layertap.judging.judge import Rules, judge
from layertap.judging.observation import Observation, RunFacts
from layertap.probing.smallest_case import Case, WrongResult, cut_case

_RUNNER = '''

def run(path, inputs):
    """What the device gave. To try it again, give this script a file of each output's bytes."""
    recorded = np.load(os.path.join(HERE, "observed.npz"))
    if not sys.argv[1:]:
        return [recorded[name] for name in OUTPUTS]
    pairs = zip(sys.argv[1:], (recorded[name] for name in OUTPUTS))
    return [np.fromfile(file, like.dtype).reshape(like.shape) for file, like in pairs]
'''


class Recorded(Backend):
    """Stands for the device in writing a reproducer. It runs nothing."""

    name = "a device"

    def version(self) -> str:
        return "from its dump"

    def reproducer(self, options: Any) -> str:
        return _RUNNER


def recorded_case(checked: CheckedGraph, fault: Fault, rules: Rules) -> tuple[Case, WrongResult] | str:
    """Or why there is none."""
    graph, evidence = checked.judgement.graph, fault.evidence
    arithmetic = checked.judgement.records[fault.layers[-1]].arithmetic or ""
    if "vendor" in arithmetic:
        return "the vendor's tool quantized it, and would quantize a part of the model another way"
    if evidence is None or any(map(is_stateful, evidence.replay.layers)):
        return "it takes more than one inference's values to show"
    values = evidence.observed
    case = cut_case(graph, list(fault.layers), values)
    small = dialect(case.graph).grouped(case.graph)
    by_name = {tensor.name: array for tensor, array in values.items()}
    observed = {tensor: by_name[tensor.name] for tensor in (*small.inputs, *small.outputs) if tensor.name in by_name}
    judgement = judge(small, [Observation(observed, RunFacts())], rules)
    if not judgement.faults or not all(tensor in observed for tensor in small.outputs):
        return "the dump doesn't hold all that its layers read and write"
    again = judgement.faults[0]
    return case, WrongResult(judgement, judgement.records[again.layers[-1]], again, observed)
