"""An ONNX model as a graph."""

import contextlib
import heapq
import itertools
import math
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from layertap.base import limits
from layertap.base.errors import InputError
from layertap.dialects.onnx import TYPE_CODES
from layertap.dialects.onnx_qdq import DEQUANTIZE, OUTPUT_SCALE, fixed_quantization
from layertap.graph import Graph, Layer, Quantization, Tensor, input_layer, output_layer
from layertap.models import streaming
from layertap.models.damage import Damaged
from layertap.models.onnx import constants, in_place
from layertap.models.onnx.inference import graphs_in, inferred_types
from layertap.models.onnx.library import native, option, records, value_info, whole
from layertap.models.onnx.origin import FUNCTION, NodeSource, Origin, outline

_OLDEST_OPSET, _NEWEST_OPSET = 7, native.defs.schema_version_map()[""][1]
_QUANTIZED = ("int8", "uint8", "int16", "uint16", "int4", "uint4")
_WORTH_MAPPING = 2**25


def read(content: Any, path: Path) -> Graph:
    try:
        parse = in_place.parse if len(content) > min(streaming.LARGE, _WORTH_MAPPING) else records.ModelProto.FromString
        model = parse(memoryview(content))
        _check_header(model, path)
        return _Reader(Origin(path, model), model, itertools.count()).main()
    except (Damaged, DecodeError) as error:
        raise InputError(f"{path} is a truncated or damaged ONNX model: {error}. Copy or export it again.") from None


def _check_header(model: Any, path: Path) -> None:
    if not model.graph.output:
        raise Damaged("it has no graph with outputs")
    if not model.opset_import:
        raise Damaged("it names no opset")
    opset = max((used.version for used in model.opset_import if used.domain in ("", "ai.onnx")), default=None)
    if opset is not None and not _OLDEST_OPSET <= opset <= _NEWEST_OPSET:
        way_out = (
            "Convert it with onnx.version_converter"
            if opset < _OLDEST_OPSET
            else "Upgrade onnx, or export it for one of those"
        )
        raise InputError(f"{path} uses opset {opset}; layertap reads {_OLDEST_OPSET} to {_NEWEST_OPSET}. {way_out}.")


@contextlib.contextmanager
def _in_native_code() -> Iterator[None]:
    """Around a call that gives the model to ONNX's C++, whose exceptions arrive as Python's general ones."""
    try:
        yield
    except native.checker.ValidationError as error:
        raise Damaged(str(error)) from None
    except (ValueError, IndexError, RuntimeError) as error:
        raise Damaged(f"its records contradict each other ({error})") from None


def _free_names(graph: Any) -> list[str]:
    """What a body reads from the scopes around it."""
    own = {value.name for value in (*graph.input, *graph.initializer)} | {
        name for node in graph.node for name in node.output
    }
    own |= {sparse.values.name for sparse in graph.sparse_initializer}
    read = [name for node in graph.node for name in _reads(node)] + [value.name for value in graph.output]
    return [name for name in dict.fromkeys(read) if name not in own]


def _captures(node: Any) -> list[str]:
    if not node.attribute:
        return []
    return list(
        dict.fromkeys(
            name for attribute in node.attribute if attribute.HasField("g") for name in _free_names(attribute.g)
        )
    )


def _reads(node: Any) -> list[str]:
    return [*filter(None, node.input), *_captures(node)]


def _in_order(nodes: Any) -> list[int]:
    """The standard asks for sorted nodes, but quantizers leave them otherwise and runtimes don't mind."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = [{makers[name] for name in _reads(node) if name in makers} for node in nodes]
    readers = defaultdict(list)
    for index, found in enumerate(needs):
        for maker in found:
            readers[maker].append(index)
    ready, order = [index for index, found in enumerate(needs) if not found], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for index in readers[done]:
            needs[index].remove(done)
            if not needs[index]:
                heapq.heappush(ready, index)
    if len(order) < len(nodes):
        raise Damaged("its nodes form a circle")
    return order


def _tensor(name: str, kind: Any, source: Any = None) -> Tensor:
    if kind is None or not kind.HasField("tensor_type"):
        dtype = "sequence" if kind and kind.HasField("sequence_type") else "variant"
        return Tensor(name, (), dtype, rank_known=False, source=source or (kind and records.ValueInfoProto(type=kind)))
    described = kind.tensor_type
    sizes = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in described.shape.dim]
    return Tensor(
        name,
        tuple(1 if size is None else size for size in sizes),
        constants.type_named(described.elem_type) if described.elem_type else "variant",
        dynamic_axes=tuple(axis for axis, size in enumerate(sizes) if size is None),
        rank_known=described.HasField("shape"),
        source=source,
        axis_names=tuple((axis, dim.dim_param) for axis, dim in enumerate(described.shape.dim) if dim.dim_param),
    )


class _Reader:
    def __init__(self, origin: Origin, model: Any, numbers: Iterator[int], depth: int = 0) -> None:
        """`depth` counts the calls of functions around this model."""
        self.origin, self.model, self.numbers, self.depth = origin, model, numbers, depth
        self.opsets = {"" if used.domain == "ai.onnx" else used.domain: used.version for used in model.opset_import}
        self.functions = {(function.domain, function.name) for function in model.functions}

    def main(self) -> Graph:
        protos = list(graphs_in(self.model.graph))
        nodes = [node for proto in protos for node in proto.node]
        named = [*protos, *nodes, *(attribute for node in nodes for attribute in node.attribute)]
        named += [
            value for proto in protos for value in (*proto.input, *proto.output, *proto.value_info, *proto.initializer)
        ]
        texts = [text for node in nodes for text in (node.op_type, node.domain, *node.input, *node.output)]
        texts += [*self.opsets, *(text for node in nodes for text in (node.doc_string, node.overload))]
        if not all(isinstance(text, str) for text in (*texts, *(record.name for record in named))):
            raise Damaged("a name is not UTF-8")
        with _in_native_code():
            types = inferred_types(self.model)
        # Keeping the records keeps their identities.
        self.types = dict(zip(map(id, protos), types, strict=True))
        self.protos = protos
        return self._graph(protos[0], {}, [])

    def _graph(self, proto: Any, outer: Any, captured: list[Tensor]) -> Graph:
        """`captured` become inputs after the body's own; constants of the `outer` scopes are simply shared."""
        types, path = self.types[id(proto)], self.origin.path
        graph = Graph([], proto.name or "main", next(self.numbers), "onnx", origin=self.origin)
        scope: Any = ChainMap(
            {stored.name: constants.constant(stored, stored.name, path) for stored in proto.initializer}, outer
        )
        scope.update(
            {
                sparse.values.name: constants.sparse_constant(sparse, sparse.values.name, path)
                for sparse in proto.sparse_initializer
            }
        )
        for node in proto.node:
            if node.op_type == "Constant" and node.domain in ("", "ai.onnx"):
                constant = constants.node_constant(node, path)
                scope[constant.name] = constant
        declared = {value.name: value for value in (*proto.value_info, *proto.input, *proto.output)}
        inputs = [
            _tensor(value.name, types.get(value.name), value)
            for value in proto.input
            if value.name not in scope.maps[0]
        ]
        for tensor in (*(self._with_input_scale(given, proto, scope) for given in inputs), *map(replace, captured)):
            scope[tensor.name] = tensor
            graph.layers.append(input_layer(tensor))
        names = Counter(node.name for node in proto.node)
        for index in _in_order(proto.node):
            node = proto.node[index]
            if not (node.op_type == "Constant" and node.domain in ("", "ai.onnx")):
                layer = self._layer(node, scope)
                layer.index = index
                layer.name = (
                    node.name if node.name and names[node.name] == 1 else f"{layer.operator}:{graph.index}:{index}"
                )
                layer.outputs = [
                    _tensor(name, types.get(name), declared.get(name))
                    if name
                    else Tensor(f"{layer.name}:{slot}", (), "omitted")
                    for slot, name in enumerate(node.output)
                ]
                if layer.operator in OUTPUT_SCALE and not layer.outputs:
                    raise Damaged(f"{layer.name} has no output")
                if layer.operator in OUTPUT_SCALE and layer.outputs[0].dtype in _QUANTIZED:
                    quantization = _quantization(layer.inputs, OUTPUT_SCALE[layer.operator])
                    layer.outputs[0] = replace(layer.outputs[0], quantization=quantization)
                if (node.domain, node.op_type) in self.functions:
                    layer.subgraphs[FUNCTION] = self._function_body(node, layer, types)
                scope.update({tensor.name: tensor for tensor in layer.outputs})
                graph.layers.append(layer)
        graph.layers += [output_layer(_find(scope, value.name)) for value in proto.output]
        self.origin.outlines[graph.index] = outline(graph)
        return graph

    def _with_input_scale(self, tensor: Tensor, proto: Any, scope: Any) -> Tensor:
        """An integer input that is dequantized at once can be fed real values."""
        readers = (node for node in proto.node if node.op_type in DEQUANTIZE and node.input[:1] == [tensor.name])
        node = next(readers, None) if tensor.dtype in _QUANTIZED else None
        if node is None or not all(name in scope for name in filter(None, node.input[1:])):
            return tensor
        return replace(tensor, quantization=_quantization([scope.get(name) for name in node.input], 1))

    def _layer(self, node: Any, scope: Any) -> Layer:
        domain = "" if node.domain == "ai.onnx" else node.domain
        outer = [_find(scope, name) for name in _captures(node)]
        fixed, moving = (
            [tensor for tensor in outer if (tensor.constant is None) == wanted] for wanted in (False, True)
        )
        layer = Layer(
            f"{domain}.{node.op_type}" if domain else node.op_type,
            [*(_find(scope, name) if name else None for name in node.input), *fixed, *moving],
            [],
            version=self.opsets.get(domain, 1),
            format="onnx",
            captures=(len(fixed), len(moving)),
            source=NodeSource(node, self.origin),
        )
        for attribute in node.attribute:
            if attribute.HasField("g"):
                layer.subgraphs[attribute.name] = self._graph(attribute.g, scope, moving)
            else:
                layer.options[attribute.name] = self._option(attribute)
        return layer

    def _option(self, attribute: Any) -> Any:
        if attribute.HasField("t"):
            return constants.constant(attribute.t, attribute.name, self.origin.path)
        return option(attribute)

    def _function_body(self, node: Any, layer: Layer, types: dict[str, Any]) -> Graph:
        """The function as this call uses it, with the call's attributes and types filled in."""
        helper = whole().helper
        from onnx import inliner

        if self.depth >= limits.NESTING:
            raise Damaged(f"a function calls itself, or lies deeper than the limit of {limits.NESTING}")
        if any(layer.captures):
            raise Damaged(f"{layer.name} gives a function a graph that reads outer values")
        call = records.NodeProto()
        call.CopyFrom(node)
        call.input[:] = [name and f"{name}:{slot}" for slot, name in enumerate(node.input)]
        given = [(name, tensor) for name, tensor in zip(call.input, layer.inputs, strict=True) if tensor]
        inputs = [_value_info(name, tensor, types.get(tensor.name)) for name, tensor in given]
        outputs = [records.ValueInfoProto(name=name, type=types.get(name)) for name in filter(None, node.output)]
        alone = records.ModelProto(
            ir_version=self.model.ir_version, opset_import=self.model.opset_import, functions=self.model.functions
        )
        alone.graph.CopyFrom(helper.make_graph([call], node.op_type, inputs, outputs))
        with _in_native_code():
            inlined = inliner.inline_local_functions(alone)
        return _Reader(self.origin, inlined, self.numbers, self.depth + 1).main()


def _quantization(inputs: list[Tensor | None], slot: int) -> Quantization | None:
    scale, zero = [*inputs[slot : slot + 2], None, None][:2]
    for tensor in (scale, zero):
        if tensor and tensor.constant and not tensor.is_numeric:
            raise Damaged(f"the scale or zero point {tensor.name!r} is no number")
    if scale and scale.constant and zero and zero.constant and math.prod(scale.shape) == 1 != math.prod(zero.shape):
        raise Damaged(f"the zero point {zero.name!r} has another size than its scale")
    return fixed_quantization(inputs, slot)


def _value_info(name: str, tensor: Tensor, kind: Any) -> Any:
    if tensor.constant is None:
        return records.ValueInfoProto(name=name, type=kind)
    return value_info(name, TYPE_CODES[tensor.dtype], tensor.shape)


def _find(scope: Any, name: str) -> Tensor:
    if name not in scope:
        raise Damaged(f"it reads {name!r}, which nothing provides")
    return scope[name]
