"""A graph as a TFLite flatbuffer."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from layertap.base.errors import InputError
from layertap.dialects.circle_schema import CIRCLE_CODES
from layertap.dialects.tflite_schema import CUSTOM, OPERATOR_CODES, TYPE_CODES, attach_table, fill_table, new_table
from layertap.dialects.tflite_schema import read_table as table_options
from layertap.graph import DEBUG, Array, Constant, Graph, Layer, Quantization, Tensor
from layertap.models.streaming import Parts, joined_or_file
from layertap.models.tflite import buffers, circle, custom_options, packing, signatures
from layertap.models.tflite.origin import Origin, TensorSource

IDENTIFIER = b"TFL3"


def write(graph: Graph, as_circle: bool = False) -> Parts:
    """The whole file that `graph` came from, with `graph` as it is now; or a new file, if it stands alone."""
    content = _pack(to_schema(graph), as_circle)
    return packing.with_attachments(content, graph.origin.content) if graph.origin else content


def runnable(graph: Graph, for_one: bool, folder: Path | None) -> Path | bytes:
    """`for_one`: for ONE's runtime, which reads Circle too, and wants every shape fixed."""
    found = _runnable(graph, for_one)
    if isinstance(found, Path):
        return found
    ending = "circle" if bytes(found[0][4:8]) == circle.IDENTIFIER else "tflite"
    return joined_or_file(found, folder / f"model.{ending}" if folder else None)


def _runnable(graph: Graph, for_one: bool) -> Path | Parts:
    origin = graph.origin
    if origin is None or graph.index != 0:
        graph = replace(graph, origin=None)
    elif not for_one and origin.identifier == IDENTIFIER and (added := origin.added_outputs(graph)) is not None:
        if origin.on_disk and not added:
            return origin.path
        slots = {tensor: slot for slot, tensor in enumerate(origin.tensors[0])}
        outputs = [slots[tensor] for tensor in graph.outputs]
        if not (added and _nameless_outputs(graph, origin.model.subgraphs[0], outputs)):
            extended = _extended_signatures(graph, outputs)
            if patched := packing.with_outputs(origin.content, outputs, extended):
                return patched
    model = to_schema(graph)
    for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors if for_one):
        tensor.shapeSignature = None
    was_circle = origin is not None and origin.identifier == circle.IDENTIFIER
    return _pack(model, for_one and (was_circle or circle.own_operator(model) is not None))


def _own_outputs(graph: Graph) -> int:
    """How many outputs its file gives it."""
    own = graph.origin.model.subgraphs[graph.index].outputs
    return 0 if own is None else len(own)


def _extended_signatures(graph: Graph, outputs: list[int]) -> dict[int, Any]:
    """By position, the graph's signatures with the outputs that it has gained. `outputs` are its tensors' indices."""
    added = list(zip(graph.outputs, outputs, strict=True))[_own_outputs(graph) :]
    return {
        position: signatures.extended(signature, added)
        for position, signature in enumerate(graph.origin.model.signatureDefs or ())
        if added and signature.subgraphIndex == graph.index
    }


def _nameless_outputs(graph: Graph, subgraph: Any, outputs: list[int]) -> dict[int, Tensor]:
    """By index, those whose name in the file is empty or an earlier output's. Some runtimes find outputs by name."""
    first: dict[bytes, int] = {}
    found = {}
    for tensor, index in zip(graph.outputs, outputs, strict=True):
        name = subgraph.tensors[index].name
        if not name or first.setdefault(name, index) != index:
            found[index] = tensor
    return found


def _pack(model: Any, as_circle: bool) -> Parts:
    if as_circle:
        return packing.pack(circle.as_circle(model), circle.IDENTIFIER)
    if operator := circle.own_operator(model):
        raise InputError(f"TFLite has no {operator}; only Circle does.")
    model.version = 3
    return packing.pack(model, IDENTIFIER)


def to_schema(graph: Graph) -> Any:
    if any(layer.operator == DEBUG for layer in graph.layers):
        raise InputError("A TFLite file can't hold debug layers. Save the graph as it was before `optimize`.")
    return _Writer(graph).model


class _Writer:
    """Whatever the origin held keeps its index; what is new goes after it."""

    def __init__(self, graph: Graph) -> None:
        self.origin: Origin | None = graph.origin
        if self.origin:
            self.model = copy.copy(self.origin.model)
            graphs = [graph if original.index == graph.index else original for original in self.origin.graphs]
        else:
            self.model = schema.ModelT(version=3, description=b"layertap")
            graphs = [graph]
        self.model.buffers = list(self.model.buffers or [schema.BufferT()])
        self.model.operatorCodes = list(self.model.operatorCodes or [])
        self.buffers = {id(buffer.data): i for i, buffer in enumerate(self.model.buffers) if buffer.data is not None}
        self.codes = {self._code_key(code): i for i, code in reversed(list(enumerate(self.model.operatorCodes)))}
        self.positions = {part: i for i, part in enumerate(dict.fromkeys([*graphs, *graph.bodies()]))}
        self.model.subgraphs = [self._subgraph(part) for part in self.positions]
        self._expose_outputs(graph)
        if self.origin:
            self._empty_replaced_buffers(self.origin.model)

    def _empty_replaced_buffers(self, original: Any) -> None:
        def buffers_of(model: Any) -> set[int]:
            return {tensor.buffer for subgraph in model.subgraphs for tensor in subgraph.tensors or ()}

        for index in buffers_of(original) - buffers_of(self.model) - {each.buffer for each in original.metadata or ()}:
            self.model.buffers[index] = schema.BufferT()

    def _expose_outputs(self, graph: Graph) -> None:
        """Give added outputs a name of their own, and a place in the signatures."""
        record = self.model.subgraphs[self.positions[graph]]
        outputs = record.outputs.tolist()
        if self.origin and len(outputs) <= _own_outputs(graph):
            return
        for index, tensor in _nameless_outputs(graph, record, outputs).items():
            record.tensors[index].name = tensor.name.encode(errors="replace")
        if self.origin and (extended := _extended_signatures(graph, outputs)):
            self.model.signatureDefs = [extended.get(i, old) for i, old in enumerate(self.model.signatureDefs)]

    def _subgraph(self, graph: Graph) -> Any:
        known = self.origin is not None and graph.origin is self.origin
        record = copy.copy(graph.origin.model.subgraphs[graph.index]) if known else schema.SubGraphT(name=graph.name)
        tensors = list(dict.fromkeys([*(_in_their_places(graph) if known else ()), *graph.tensors()]))
        parameters = {tensor: _block_parameters(tensor) for tensor in tensors}
        tensors = list(dict.fromkeys([*tensors, *(held for found in parameters.values() for held in found.values())]))
        slots: dict[Tensor | None, int] = {None: -1, **{tensor: i for i, tensor in enumerate(tensors)}}
        record.tensors = [
            self._tensor(tensor, {field: slots[held] for field, held in parameters.get(tensor, {}).items()}, known)
            for tensor in tensors
        ]
        record.inputs, record.outputs = _indices(graph.inputs, slots), _indices(graph.outputs, slots)
        record.operators = [self._operator(layer, slots, known) for layer in graph.operations]
        return record

    def _tensor(self, tensor: Tensor, parameters: dict[str, int], known: bool) -> Any:
        source = tensor.source if isinstance(tensor.source, TensorSource) else None
        record = copy.copy(source.record) if source else schema.TensorT(hasRank=True)
        if source is None or tensor.name != source.name:
            record.name = tensor.name.encode(errors="replace")
        if source is None or tensor.shape != tuple(() if record.shape is None else record.shape.tolist()):
            record.shape = np.array(tensor.shape, np.int32)
            sizes = [-1 if axis in tensor.dynamic_axes else size for axis, size in enumerate(tensor.shape)]
            record.shapeSignature = np.array(sizes, np.int32) if tensor.dynamic_axes else None
        if source is None or tensor.quantization is not source.quantization:
            record.quantization = tensor.quantization and _quantization(tensor.quantization)
        if parameters:
            record.quantization = copy.copy(record.quantization)
            record.quantization.details = copy.copy(record.quantization.details)
            vars(record.quantization.details).update(parameters)
        record.type, record.isVariable = TYPE_CODES[tensor.dtype], tensor.variable
        if isinstance(tensor.constant, buffers.Buffer):
            record.buffer, record.sparsity = self._buffer(tensor.constant.raw), tensor.constant.sparsity
        elif tensor.constant is not None:
            record.buffer, record.sparsity = self._buffer(buffers.pack(tensor.constant.read(), tensor.dtype)), None
        elif not known or (record.buffer and np.size(self.model.buffers[record.buffer].data) > 1):
            record.buffer, record.sparsity = 0, None
        return record

    def _buffer(self, raw: Array) -> int:
        if id(raw) not in self.buffers:
            self.buffers[id(raw)] = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(data=raw))
        return self.buffers[id(raw)]

    def _operator(self, layer: Layer, slots: dict[Tensor | None, int], known: bool) -> Any:
        record = copy.copy(layer.source) if layer.source else schema.OperatorT()
        code = _code(layer)
        key = self._code_key(code)
        if not (known and layer.source and self._code_key(self.model.operatorCodes[record.opcodeIndex]) == key):
            if key not in self.codes:
                self.codes[key] = len(self.model.operatorCodes)
                self.model.operatorCodes.append(code)
            record.opcodeIndex = self.codes[key]
        record.inputs, record.outputs = _indices(layer.inputs, slots), _indices(layer.outputs, slots)
        if layer.intermediates:
            record.intermediates = _indices(layer.intermediates, slots)
        if layer.operator.startswith(CUSTOM):
            raw = record.customOptions
            if layer.options != ({} if raw is None else custom_options.decode(layer.operator, raw.tobytes())):
                record.customOptions = np.frombuffer(custom_options.encode(layer.operator, layer.options), np.uint8)
        else:
            self._options(layer, record)
        return record

    def _options(self, layer: Layer, record: Any) -> None:
        own = record.builtinOptions or record.builtinOptions2
        if own is None and (record.builtinOptionsType or record.builtinOptions2Type):
            raise InputError(f"{layer.name} has options that the installed schema lacks, so it can't be written.")
        table = copy.copy(own) if own else new_table(layer.operator)
        options = dict(layer.options)
        for key, body in layer.subgraphs.items():
            option, listed, _ = key.partition(".")
            options[option] = (*options.get(option, ()), self.positions[body]) if listed else self.positions[body]
        if table and (layer.source is None or options != table_options(table)):
            fill_table(table, options)
            attach_table(record, table)

    @staticmethod
    def _code_key(code: Any) -> tuple[int, bytes | None, int]:
        return max(code.builtinCode, code.deprecatedBuiltinCode), code.customCode or None, code.version


def _in_their_places(graph: Graph) -> list[Tensor]:
    """The file's tensors. One that is no longer used leaves its place in signatures to a new one of its name."""
    own, used = graph.origin.tensors[graph.index], set(graph.tensors())
    new = {tensor.name: tensor for tensor in used.difference(own)}
    return [tensor if tensor in used else new.pop(tensor.name, tensor) for tensor in own]


def _indices(tensors: Any, slots: dict[Tensor | None, int]) -> Array:
    return np.array([slots[tensor] for tensor in tensors], np.int32)


def _code(layer: Layer) -> Any:
    custom = None
    if layer.operator.startswith(CUSTOM):
        number, custom = OPERATOR_CODES["CUSTOM"], layer.operator.removeprefix(CUSTOM).encode()
    elif layer.operator.startswith("BUILTIN_"):
        number = int(layer.operator.removeprefix("BUILTIN_"))
    else:
        number = (OPERATOR_CODES | CIRCLE_CODES)[layer.operator]
    return schema.OperatorCodeT(min(number, 127), custom, layer.version, number)


def _quantization(quantization: Quantization) -> Any:
    if quantization.block is None:
        scale, zero_point = quantization.scale, np.array(quantization.zero_point)
        return schema.QuantizationParametersT(scale=scale, zeroPoint=zero_point, quantizedDimension=quantization.axis)
    details = schema.BlockwiseQuantizationT(zeroPoints=-1, blockSize=quantization.block[-1])
    if max(quantization.block[:-1], default=1) > 1:
        details.blockShape = list(quantization.block)
    return schema.QuantizationParametersT(detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details)


def _block_parameters(tensor: Tensor) -> dict[str, Tensor]:
    """Blockwise scales and zero points are tensors of their own, which no layer reads."""
    quantization = tensor.quantization
    if quantization is None or quantization.block is None:
        return {}
    if isinstance(tensor.source, TensorSource) and tensor.source.quantization is quantization:
        return tensor.source.parameters
    half = quantization.scale.astype(np.float16)
    arrays = {"scales": half if np.array_equal(half, quantization.scale) else quantization.scale}
    if quantization.zero_point.any():
        arrays["zeroPoints"] = quantization.zero_point.astype(np.int32)
    return {
        field: Tensor(f"{tensor.name}_{field}", values.shape, values.dtype.name, constant=Constant(values))
        for field, values in arrays.items()
    }
