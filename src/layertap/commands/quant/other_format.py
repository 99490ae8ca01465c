"""A twin that is in another format than the quantized model."""

from collections.abc import Mapping, Sequence

from layertap.base import shell
from layertap.base.errors import InputError
from layertap.commands.diff.sources import open_source
from layertap.conversion.comparison import compare
from layertap.conversion.float_twin import float_twin
from layertap.conversion.likeness import gap
from layertap.conversion.side import Model
from layertap.dialects import dialect
from layertap.graph import Graph
from layertap.inputs import InputOptions

#: A twin whose outputs are further than this share from the source's, 40 dB, would hide as much loss.
_FAITHFUL = 0.01


def in_own_format(graph: Graph, source: Graph, names: Sequence[str], shapes: Mapping[str, Sequence[int]]) -> Graph:
    """The twin of `graph`, proven against `source` on a random input. `names` are theirs."""
    quantized = Model(names[0], dialect(graph).grouped(graph))
    own_shapes = {name: shape for name, shape in shapes.items() if name in source.named_inputs()}
    run = next(open_source(source, quantized, None, InputOptions(), own_shapes, None).runs)
    run.model.label = names[1]
    run.run()
    twin = float_twin(compare(run, quantized).walk)
    rebuilt = Model(names[0], twin)
    if rebuilt.is_quantized:
        raise InputError(
            f"{names[0]} has integer operators that only a twin in its own format can be paired with. "
            f"Give the twin as {graph.format}."
        )
    proof = compare(run, rebuilt)
    side, index = proof.walk.side, proof.walk.index
    ends = [
        (side.real(tensor), index.values(match)) for tensor, match in proof.outputs.items() if tensor in side.values
    ]
    if len(ends) < len(set(twin.outputs)) or any(gap(*pair) > _FAITHFUL for pair in ends):
        raise InputError(
            f"Even with the weights of {names[1]}, {names[0]} is not that model, so its loss is not only its "
            f"quantization's. Run `{shell.joined(['layertap', 'diff', names[1], names[0]])}`, or give the twin as "
            f"{graph.format}."
        )
    return twin
