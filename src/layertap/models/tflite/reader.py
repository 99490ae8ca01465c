"""A TFLite flatbuffer as a graph."""

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

from layertap.base import limits
from layertap.base.errors import InputError
from layertap.dialects.circle_schema import CIRCLE_OPERATORS
from layertap.dialects.tflite_schema import CUSTOM, OPERATORS, TYPES, new_table, read_table
from layertap.graph import Array, Graph, Layer, Quantization, Tensor, input_layer, output_layer
from layertap.models.damage import Damaged
from layertap.models.tflite import circle, custom_options
from layertap.models.tflite.buffers import Buffer
from layertap.models.tflite.origin import Origin, TensorSource, outline, text
from layertap.models.tflite.unpacking import unpack


def read(content: Any, path: Path, signature: str | None = None, on_disk: bool = True) -> Graph:
    """Read a TFLite or Circle model. `path` names it in messages, and is where it lies if `on_disk`."""
    try:
        origin = _read_model(content, path)
        origin.on_disk = on_disk
        return _entry(origin, signature)
    except Damaged as error:
        kind = "Circle" if content[4:8] == circle.IDENTIFIER else "TFLite"
        raise InputError(f"{path} is a truncated or damaged {kind} model: {error}. Copy or export it again.") from None


def _records(content: Any, path: Path) -> Any:
    """The schema's objects. Flatbuffers checks no offset, so a bad one fails wherever it leads."""
    try:
        model = unpack(content)
        if model.subgraphs and content[4:8] == circle.IDENTIFIER:
            circle.mend(model, content, path)
    except (struct.error, ValueError, IndexError, TypeError, OverflowError):
        raise Damaged(f"its tables point outside its {len(content):,} bytes or contradict each other") from None
    return model


def _read_model(content: Any, path: Path) -> Origin:
    model = _records(content, path)
    if not model.subgraphs:
        raise Damaged("it has no subgraph")
    if model.externalBuffers:
        raise InputError(f"{path} keeps its weights in separate files. Export it with the weights inside.")
    for buffer in model.buffers or ():
        if buffer.offset > 1:
            buffer.data = _span(content, buffer.offset, buffer.size)
    origin = Origin(path, content, model)
    for index, record in enumerate(model.subgraphs):
        origin.graphs.append(Graph([], text(record.name) or f"subgraph {index}", index, origin=origin))
    for graph, record in zip(origin.graphs, model.subgraphs, strict=True):
        tensors = _read_tensors(record.tensors or [], model.buffers or [])
        origin.tensors.append(tensors)
        graph.layers += [input_layer(_pick(tensors, i, "tensor")) for i in _ints(record.inputs)]
        graph.layers += [_read_layer(op, i, graph, tensors) for i, op in enumerate(record.operators or ())]
        graph.layers += [output_layer(_pick(tensors, i, "tensor")) for i in _ints(record.outputs)]
        if problem := graph.problem():
            raise Damaged(problem)
    called = set(origin.graphs)
    for _ in range(limits.NESTING + 1):
        called = {body for graph in called for layer in graph.layers for body in layer.subgraphs.values()}
    if called:
        raise Damaged(f"a subgraph calls itself, or lies deeper than the limit of {limits.NESTING}")
    origin.outlines += map(outline, origin.graphs)
    return origin


def _entry(origin: Origin, signature: str | None) -> Graph:
    signatures = {text(record.signatureKey): record for record in origin.model.signatureDefs or ()}
    if signature is None:
        chosen = next((record for record in signatures.values() if record.subgraphIndex == 0), None)
    elif (chosen := signatures.get(signature)) is None:
        known = f"Choose one of: {', '.join(signatures)}" if signatures else "It has none: leave the signature out"
        raise InputError(f"{origin.path} has no signature {signature!r}. {known}.")
    graph = _pick(origin.graphs, chosen.subgraphIndex if chosen else 0, "subgraph")
    for alias in (chosen.inputs if chosen else None) or ():
        graph.aliases[text(alias.name)] = _pick(origin.tensors[graph.index], alias.tensorIndex, "tensor").name
    graph.other_entries = [key for key, record in signatures.items() if record.subgraphIndex != graph.index]
    return graph


def _ints(values: Array | None) -> tuple[int, ...]:
    return () if values is None else tuple(values.tolist())


def _pick(items: list[Any], index: int, kind: str) -> Any:
    if not 0 <= index < len(items):
        raise Damaged(f"it refers to {kind} {index}, but has only {len(items)}")
    return items[index]


def _span(content: Any, offset: int, size: int) -> Array:
    if offset + size > len(content):
        raise Damaged(f"it needs {offset + size:,} bytes, but has {len(content):,}")
    return np.frombuffer(content, np.uint8, size, offset)


def _read_tensors(records: list[Any], buffers: list[Any]) -> list[Tensor]:
    # Names are how users and dumps refer to tensors, so empty and repeated ones get their index.
    names: dict[str, None] = {}
    for index, record in enumerate(records):
        name = text(record.name)
        while not name or name in names:
            name = f"{name or 'tensor'}#{index}"
        names[name] = None
    tensors = [_read_tensor(record, name, buffers, {}) for record, name in zip(records, names, strict=True)]
    for index, record in enumerate(records):
        details = record.quantization and record.quantization.details
        if hasattr(details, "scales"):
            fields = {field: getattr(details, field) for field in ("scales", "zeroPoints")}
            parameters = {field: _pick(tensors, i, "tensor") for field, i in fields.items() if i >= 0}
            tensors[index] = _read_tensor(record, tensors[index].name, buffers, parameters)
    return tensors


def _read_tensor(record: Any, name: str, buffers: list[Any], parameters: dict[str, Tensor]) -> Tensor:
    if record.type not in TYPES:
        raise Damaged(f"tensor {name!r} has the unknown type {record.type}")
    dtype, shape = TYPES[record.type], _ints(record.shape)
    dynamic = tuple(axis for axis, size in enumerate(_ints(record.shapeSignature) or shape) if size < 0)
    shape = tuple(1 if size < 0 else size for size in shape)
    raw = _pick(buffers, record.buffer, "buffer").data if record.buffer else None
    constant = Buffer(raw, dtype, shape, record.sparsity) if raw is not None and raw.size else None
    if constant and constant.missing_bytes():
        raise Damaged(f"tensor {name!r} lacks {constant.missing_bytes():,} bytes of its data")
    if constant and record.sparsity and (reason := limits.too_large(shape)):
        raise Damaged(f"the sparse tensor {name!r} {reason}")
    quantization = None
    if "int" in dtype and record.quantization:
        quantization = (_blockwise if parameters else _affine)(record.quantization, shape, parameters)
    source = TensorSource(record, name, quantization, parameters)
    return Tensor(name, shape, dtype, quantization, constant, dynamic, bool(record.isVariable), source)


def _affine(record: Any, shape: tuple[int, ...], parameters: dict[str, Tensor]) -> Quantization | None:
    # Old converters give plain integers a scale of 0.
    if record.scale is None or not record.scale.any():
        return None
    axis = record.quantizedDimension if len(shape) > 1 else 0
    if record.scale.size > 1 and shape[axis : axis + 1] != (record.scale.size,):
        raise Damaged(f"a tensor of shape {list(shape)} has {record.scale.size} scales on axis {axis}")
    zero_point = record.zeroPoint if record.zeroPoint is not None and record.zeroPoint.size else 0
    if np.size(zero_point) not in (1, record.scale.size):
        raise Damaged(f"a tensor has {record.scale.size} scales and {np.size(zero_point)} zero points")
    return Quantization(record.scale, zero_point, axis)


def _blockwise(record: Any, shape: tuple[int, ...], parameters: dict[str, Tensor]) -> Quantization:
    details = record.details
    if hasattr(details, "quantizedDimensions"):
        axes = _ints(details.quantizedDimensions)
        block = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        if details.blockSize:
            block = (*block[:-1], details.blockSize)
    else:
        block = _ints(getattr(details, "blockShape", None)) or (*[1] * (len(shape) - 1), details.blockSize)
    if "scales" not in parameters:
        raise Damaged("a tensor is quantized in blocks, but has no scales")
    if len(block) != len(shape) or min(block, default=0) < 1:
        raise Damaged(f"a tensor is quantized in blocks of {list(block)}")
    grid = [math.ceil(size / step) for size, step in zip(shape, block, strict=True)]
    for tensor in parameters.values():
        if not (tensor.constant and tensor.is_numeric and math.prod(tensor.shape) == math.prod(grid)):
            raise Damaged(f"tensor {tensor.name!r} doesn't hold one number for each of {math.prod(grid):,} blocks")
    values = {field: np.asarray(tensor.data).reshape(grid) for field, tensor in parameters.items()}
    return Quantization(values["scales"], values.get("zeroPoints", 0), block=block)


def _read_layer(record: Any, index: int, graph: Graph, tensors: list[Tensor]) -> Layer:
    origin = graph.origin
    code = _pick(origin.model.operatorCodes or [], record.opcodeIndex, "operator code")
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    operator = OPERATORS.get(number) or CIRCLE_OPERATORS.get(number, f"BUILTIN_{number}")
    if record.largeCustomOptionsOffset > 1:
        record.customOptions = _span(origin.content, record.largeCustomOptionsOffset, record.largeCustomOptionsSize)
    if operator == "CUSTOM":
        operator = CUSTOM + text(code.customCode)
        raw = record.customOptions
        options = {} if raw is None else custom_options.decode(operator, raw.tobytes())
    else:
        table = record.builtinOptions or record.builtinOptions2 or new_table(operator)
        options = read_table(table) if table else {}
    bodies: dict[str, Graph] = {}
    for option in [option for option in options if "subgraph_ind" in option and not operator.startswith(CUSTOM)]:
        target = options.pop(option)
        if isinstance(target, int):
            named = {option: target}
        else:
            named = {f"{option}.{slot}": position for slot, position in enumerate(target or ())}
        bodies |= {key: _pick(origin.graphs, position, "subgraph") for key, position in named.items()}
    return Layer(
        operator,
        [None if i == -1 else _pick(tensors, i, "tensor") for i in _ints(record.inputs)],
        [_pick(tensors, i, "tensor") for i in _ints(record.outputs)],
        options,
        f"{operator}:{graph.index}:{index}",
        index,
        bodies,
        tuple(_pick(tensors, i, "tensor") for i in _ints(record.intermediates)),
        version=code.version,
        source=record,
    )
