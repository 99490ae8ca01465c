"""A graph as an ONNX model."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from layertap.base.errors import InputError
from layertap.dialects.onnx import TYPE_CODES
from layertap.dialects.onnx_qdq import ungrouped
from layertap.graph import DEBUG, Graph, Layer, Tensor, numpy_type
from layertap.models import streaming
from layertap.models.needs import NO_NEEDS, Needs
from layertap.models.onnx import constants
from layertap.models.onnx.constants import Sink
from layertap.models.onnx.inference import graphs_in
from layertap.models.onnx.library import option, records, value_info, whole
from layertap.models.onnx.origin import FUNCTION, NodeSource, Origin
from layertap.models.onnx.output_shapes import give_shapes

_DEFAULT_OPSET, _DEFAULT_IR = 17, 8
# A protocol buffer ends at 2 GiB; the rest is room for its nodes.
_LARGEST = 2**31 - 2**26
_WORTH_MAPPING = 2**20


def write(
    graph: Graph, location: str | None = None, above: int = _LARGEST, needs: Needs = NO_NEEDS
) -> tuple[bytes, streaming.Parts]:
    """The model, and the content of the file `location`, where its weights go if they take more than `above`."""
    tensors = {tensor for part in (graph, *graph.bodies()) for tensor in part.tensors() if tensor.constant}
    size = sum(
        math.prod(tensor.shape) * (numpy_type(tensor.dtype).itemsize if tensor.is_numeric else 0) for tensor in tensors
    )
    if size > _LARGEST and location is None:
        raise InputError(
            "With its weights inside, the model is over 2 GiB, which one ONNX file can't hold. Use a part of it."
        )
    sink = Sink(location if size > above else None)
    model = to_proto(graph, sink)
    if needs.named_nodes:
        _name_nodes(model.graph.node, ungrouped(graph))
    if not needs.bare_outputs:
        own = graph.origin.model.graph.output if graph.origin and graph.index == 0 else ()
        give_shapes(model.graph.output, ungrouped(graph), {record.name for record in own})
    return model.SerializeToString(), sink.parts


def _name_nodes(nodes: Any, graph: Graph) -> None:
    """Each gets its layer's name, which is its own unless that is empty or repeated."""
    names = {tensor.name: layer.name for layer in graph.operations for tensor in layer.outputs}
    for node in nodes:
        node.name = next((names[output] for output in node.output if output in names), node.name)


def runnable(graph: Graph, folder: Path | None, needs: Needs) -> Path | bytes:
    origin = graph.origin
    if origin and graph.index == 0 and origin.added_outputs(ungrouped(graph)) == [] and _file_serves(origin, needs):
        return origin.path
    above = min(streaming.LARGE, _WORTH_MAPPING) if needs.mapped_weights else streaming.LARGE
    content, weights = write(graph, "weights.data" if folder else None, above, needs)
    if not (folder and weights):
        return content
    streaming.to_file(folder / "weights.data", weights)
    return streaming.to_file(folder / "model.onnx", [content])


def _file_serves(origin: Origin, needs: Needs) -> bool:
    if needs.elsewhere:
        return False
    nodes = origin.model.graph.node
    return not needs.named_nodes or len({node.name for node in nodes if node.name}) == len(nodes)


def to_proto(graph: Graph, sink: Sink) -> Any:
    if any(layer.operator == DEBUG for layer in graph.layers):
        raise InputError("An ONNX file can't hold debug layers. Save the graph as it was before `optimize`.")
    graph, model = ungrouped(graph), records.ModelProto()
    origin: Origin | None = graph.origin if graph.index == 0 else None
    if origin and (added := origin.added_outputs(graph)) is not None:
        model.CopyFrom(origin.model)
        model.graph.output.extend(_value_info(tensor, tensor.name, shaped=False) for tensor in added)
        for tensor in _tensors_in(model.graph):
            if tensor.external_data:
                tensor.CopyFrom(sink.record(constants.Stored(tensor, origin.path)))
        return model
    _header(model, graph, origin)
    _fill(model.graph, graph, {}, set(), sink)
    return model


def _tensors_in(graph: Any) -> Iterator[Any]:
    for part in graphs_in(graph):
        yield from part.initializer
        yield from (attribute.t for node in part.node for attribute in node.attribute if attribute.HasField("t"))


def _header(model: Any, graph: Graph, origin: Origin | None) -> None:
    """A whole model keeps all that it says of itself. A part keeps only what it needs to run."""
    layers = [layer for part in (graph, *graph.bodies()) for layer in part.operations]
    home = origin or next((layer.source.origin for layer in layers if isinstance(layer.source, NodeSource)), None)
    if origin:
        model.CopyFrom(origin.model)
        model.ClearField("graph")
        added = {layer.operator.rpartition(".")[0]: layer.version for layer in layers if layer.source is None}
        for domain in added.keys() - {"", *(used.domain for used in model.opset_import)}:
            model.opset_import.add(domain=domain, version=added[domain])
    else:
        versions = {"": _DEFAULT_OPSET} | {
            used.domain: used.version for used in (home.model.opset_import if home else ())
        }
        versions |= {layer.operator.rpartition(".")[0]: layer.version for layer in layers if layer.version}
        model.opset_import.extend(
            records.OperatorSetIdProto(domain=domain, version=version) for domain, version in versions.items()
        )
        if home and any(FUNCTION in layer.subgraphs for layer in layers):
            model.functions.extend(home.model.functions)
    # Before version 4, every initializer had to be an input too.
    model.ir_version = max(4, home.model.ir_version) if home else _DEFAULT_IR


def _fill(
    proto: Any, graph: Graph, outer_names: Mapping[Tensor, str], outer_constants: set[Tensor], sink: Sink
) -> None:
    """`outer_names` gives, for each captured input of a body, its name in the scope around."""

    def name(tensor: Tensor | None) -> str:
        return "" if tensor is None or tensor.dtype == "omitted" else outer_names.get(tensor, tensor.name)

    proto.name = graph.name
    proto.input.extend(_value_info(tensor, tensor.name) for tensor in graph.inputs if tensor not in outer_names)
    own = [tensor for tensor in graph.tensors() if tensor.constant is not None and tensor not in outer_constants]
    proto.initializer.extend(constants.to_proto(tensor, sink) for tensor in own)
    for layer in graph.operations:
        explicit = layer.inputs[: len(layer.inputs) - sum(layer.captures)]
        node = _node(proto.node.add(), layer, map(name, explicit), map(name, layer.outputs), sink)
        for key, body in layer.subgraphs.items():
            if key != FUNCTION:
                moving = layer.captures[1]
                pairs = zip(
                    body.inputs[len(body.inputs) - moving :], layer.inputs[len(layer.inputs) - moving :], strict=True
                )
                attribute = node.attribute.add(name=key, type=records.AttributeProto.GRAPH)
                _fill(attribute.g, ungrouped(body), {a: name(b) for a, b in pairs}, outer_constants | set(own), sink)
    made, listed = {tensor for layer in graph.operations for tensor in layer.outputs}, set()
    for position, tensor in enumerate(graph.outputs):
        shown = name(tensor)
        if tensor not in made or shown in listed:
            # Runtimes want each output to be some node's own.
            shown = f"{shown}:output{position}"
            proto.node.append(records.NodeProto(op_type="Identity", input=[name(tensor)], output=[shown]))
        listed.add(shown)
        proto.output.append(_value_info(tensor, shown))
    inner = (tensor for layer in graph.operations for tensor in layer.outputs if tensor.name not in listed)
    proto.value_info.extend(_value_info(tensor, tensor.name) for tensor in inner if tensor.source is not None)


def _node(node: Any, layer: Layer, inputs: Iterable[str], outputs: Iterable[str], sink: Sink) -> Any:
    source = layer.source.node if isinstance(layer.source, NodeSource) else None
    node.domain, _, node.op_type = layer.operator.rpartition(".")
    if source is None or source.name:
        node.name = layer.name
    if source is not None:
        node.doc_string, node.overload = source.doc_string, source.overload
    node.input.extend(inputs)
    node.output.extend(outputs)
    originals = {attribute.name: attribute for attribute in source.attribute} if source else {}
    for key, value in layer.options.items():
        if isinstance(value, Tensor):
            node.attribute.add(name=key, type=records.AttributeProto.TENSOR, t=constants.to_proto(value, sink))
        elif key in originals and value == option(originals[key]):
            # An empty list has lost its type here, and some kinds of attribute aren't decoded at all.
            node.attribute.append(originals[key])
        else:
            node.attribute.append(whole().helper.make_attribute(key, value))
    return node


def _value_info(tensor: Tensor, name: str, shaped: bool = True) -> Any:
    # What the file declares stays: ONNX Runtime would forget it for a new output, and some fusions need the shape.
    if isinstance(tensor.source, records.ValueInfoProto):
        return records.ValueInfoProto(name=name, type=tensor.source.type, doc_string=tensor.source.doc_string)
    if tensor.dtype not in TYPE_CODES:
        return records.ValueInfoProto(name=name)
    shape = [None if axis in tensor.dynamic_axes else size for axis, size in enumerate(tensor.shape)]
    return value_info(name, TYPE_CODES[tensor.dtype], shape if shaped and tensor.rank_known else None)
