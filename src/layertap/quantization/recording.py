"""What the float model's tensors hold on the data: their ranges on many samples, and their values on a few."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from layertap.dialects import channel_axis
from layertap.dialects.quantized import is_product
from layertap.graph import Array, Tensor
from layertap.probing.probe import Suspect
from layertap.probing.quiet import quiet_probe
from layertap.quantization.comparison import Comparison
from layertap.quantization.outputs import Sums, Yardstick, merge
from layertap.quantization.pairing.pair import Values

#: The most samples to hold, and bytes to hold them in.
_MOST_HELD, _MOST_BYTES = 32, 2**27
#: Measuring harm runs the twin once for each layer and held sample. All those runs together get this many products.
_MOST_WORK = 1e11
#: A tensor's element costs about as much time as this many products.
_ELEMENT_COST = 30


class Recording:
    def __init__(
        self, comparison: Comparison, fast: Suspect, numbers: Sequence[int], stack: contextlib.ExitStack
    ) -> None:
        self._comparison, self.numbers = comparison, numbers
        self._probe = stack.enter_context(quiet_probe(fast, comparison.twin, True))
        self._makers = comparison.twin.producers()
        #: By sample: the outputs.
        self.outputs: dict[int, list[Array | None]] = {}
        #: The lowest and the highest value of each channel, in arrays that broadcast against the tensor.
        self.channel_ends: dict[Tensor, tuple[Array, Array]] = {}
        sums: Sums = {}
        room = _MOST_BYTES
        for number, values in zip(numbers, self.replay(), strict=True):
            outputs = self.outputs[number] = comparison.outputs(values)
            merge(sums, comparison.sums(outputs, outputs))
            for tensor, found in values.items():
                if tensor.dtype == "float32" and found.size:
                    self._widen(tensor, found)
            room -= sum(each.nbytes for each in outputs if each is not None)
            if room < 0:
                break
        #: The samples that were recorded: all, unless their outputs are very large.
        self.numbers = list(self.outputs)
        self.yardstick = Yardstick(sums)

    def replay(self) -> Iterator[Values]:
        """Each is valid until the next."""
        return (self._probe.run(self._comparison.twins_inputs(number)) for number in self.numbers)

    def _widen(self, tensor: Tensor, found: Array) -> None:
        axis = channel_axis(self._makers[tensor].copy(format=self._comparison.twin.format), found.ndim)
        others = tuple(each for each in range(found.ndim) if each != axis)
        low, high = np.fmin.reduce(found, others, keepdims=True), np.fmax.reduce(found, others, keepdims=True)
        if tensor in self.channel_ends:
            lowest, highest = self.channel_ends[tensor]
            if lowest.shape != low.shape:
                low, high, lowest, highest = low.min(), high.max(), lowest.min(), highest.max()
            low, high = np.fmin(low, lowest), np.fmax(high, highest)
        self.channel_ends[tensor] = np.asarray(low), np.asarray(high)

    def ends(self, tensor: Tensor, divisors: Array | None = None) -> tuple[float, float]:
        """The lowest and the highest value. An infinity counts as the largest float."""
        low, high = self.channel_ends.get(tensor, (np.zeros(1), np.zeros(1)))
        if divisors is not None:
            low, high = low / divisors, high / divisors
        return float(np.nan_to_num(low).min()), float(np.nan_to_num(high).max())

    def held(self, worst_first: Sequence[int]) -> dict[int, Values]:
        """All values of as many samples as time and memory allow: the worst ones, and others from all over."""
        first = self._values(worst_first[0])
        size = sum(each.nbytes for each in first.values())
        layers = self._comparison.twin.operations
        room = min(_MOST_HELD, _MOST_BYTES // max(1, size), _MOST_WORK // max(1, self._work(first) * len(layers)))
        worst = worst_first[: max(1, math.ceil(room / 2))]
        others = sorted(set(worst_first) - set(worst))
        left = int(room) - len(worst)
        spread = others[:: math.ceil(len(others) / left)] if others and left > 0 else []
        return {number: first if number == worst_first[0] else self._values(number) for number in (*worst, *spread)}

    def _values(self, number: int) -> Values:
        values = self._probe.run(self._comparison.twins_inputs(number))
        return {tensor: np.array(found) for tensor, found in values.items()}

    def _work(self, values: Values) -> int:
        work = _ELEMENT_COST * sum(each.size for each in values.values())
        for layer in filter(is_product, self._comparison.twin.operations):
            if (output := values.get(layer.outputs[0])) is not None and output.size and len(layer.operands) > 1:
                channels = output.shape[channel_axis(layer, output.ndim)] if output.ndim else 1
                work += output.size * math.prod(layer.operands[1].shape) // channels
        return work
