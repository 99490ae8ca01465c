"""A float model with the data that other models are measured against it on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from layertap.graph import Array, Graph, Tensor
from layertap.inputs.arrays import convert, real
from layertap.quantization.outputs import Sums, output_sums
from layertap.quantization.pairing.pair import Pair

Sample = Mapping[str, Array]


@dataclass(frozen=True)
class Comparison:
    twin: Graph
    #: For each of the model's outputs, the twin's tensor.
    ends: list[Tensor | None]
    #: The twin's name for each of the model's inputs.
    input_names: Mapping[str, str]
    #: A sample by its number: real values, under the model's names.
    sample: Callable[[int], Sample]

    @classmethod
    def of(cls, pair: Pair, given: Callable[[int], Sample]) -> "Comparison":
        assert pair.twins
        inputs = pair.graph.named_inputs()

        def sample(number: int) -> Sample:
            values = given(number)
            return {name: real(values[name], tensor) for name, tensor in inputs.items()}

        return cls(pair.twins.graph, ends(pair), pair.twins.inputs, sample)

    def twins_inputs(self, number: int) -> dict[str, Array]:
        return stored_inputs(self.twin, {self.input_names[name]: each for name, each in self.sample(number).items()})

    def outputs(self, values: Mapping[Tensor, Array]) -> list[Array | None]:
        """Out of the twin's values, those that stand for the model's outputs."""
        return real_outputs(self.ends, values)

    def sums(self, exact: list[Array | None], found: list[Array | None]) -> Sums:
        return compared(self.ends, exact, found, self.twin.format)


def stored_inputs(graph: Graph, sample: Sample) -> dict[str, Array]:
    return {name: convert(sample[name], "The sample", tensor) for name, tensor in graph.named_inputs().items()}


def real_outputs(tensors: list[Tensor] | list[Tensor | None], values: Mapping[Tensor, Array]) -> list[Array | None]:
    return [tensor.real(values[tensor]).copy() if tensor and tensor in values else None for tensor in tensors]


def compared(twins: list[Tensor | None], exact: list[Array | None], found: list[Array | None], format: str) -> Sums:
    return {
        position: output_sums(tensor, ours, theirs, format)
        for position, (tensor, ours, theirs) in enumerate(zip(twins, exact, found, strict=True))
        if tensor and ours is not None and theirs is not None
    }


def ends(pair: Pair) -> list[Tensor | None]:
    """For each output, the twin's tensor: as the layers were matched, or else by name, or else by position."""
    if pair.twins is None:
        return [None] * len(pair.graph.outputs)
    theirs, found = pair.twins.graph.outputs, list[Tensor | None]()
    for position, tensor in enumerate(pair.graph.outputs):
        alike = [each for each in theirs if each.name == tensor.name] + theirs[position : position + 1]
        fitting = (each for each in alike if each.fits(tensor.shape) or tensor.fits(each.shape))
        match = pair.twins.tensors.get(tensor) or next(fitting, None)
        # Integers without a scale, against floats, are steps of an unknown size.
        is_comparable = match and (tensor.is_float or tensor.quantization or not match.is_float)
        found.append(match if is_comparable else None)
    return found
