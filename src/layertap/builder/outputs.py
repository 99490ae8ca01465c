"""The output tensors of a new TFLite layer: types by rule, and shapes by running the reference."""

from collections.abc import Sequence
from dataclasses import replace

from layertap.base.errors import InputError
from layertap.graph import Array, Layer, Quantization, Tensor
from layertap.reference import Evaluator, Unsupported
from layertap.reference.examples import placeholder

# The input whose type the output has, where it is not the first.
_DATA_SLOT = {
    **dict.fromkeys(("SPLIT", "FILL", "SELECT", "SELECT_V2", "SCATTER_ND", "EMBEDDING_LOOKUP"), 1),
    **dict.fromkeys(("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", "ONE_HOT", "SPARSE_TO_DENSE"), 2),
}
# The type of each output; None is the data's own.
_TYPES: dict[str, tuple[str | None, ...]] = {
    **dict.fromkeys(("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"), ("bool",)),
    **dict.fromkeys(("DEQUANTIZE", "REAL", "IMAG", "COMPLEX_ABS"), ("float32",)),
    **dict.fromkeys(("RANK", "BUCKETIZE"), ("int32",)),
    **dict.fromkeys(("ASSIGN_VARIABLE", "CALL_ONCE"), ()),
    "WHERE": ("int64",),
    "RFFT2D": ("complex64",),
    "VAR_HANDLE": ("resource",),
    "READ_VARIABLE": ("float32",),
    "TOPK_V2": (None, "int32"),
    "NON_MAX_SUPPRESSION_V4": ("int32", "int32"),
    "NON_MAX_SUPPRESSION_V5": ("int32", "float32", "int32"),
    "CUSTOM:TFLite_Detection_PostProcess": ("float32",) * 4,
}


def sizes_and_dynamic_axes(shape: Sequence[int | None]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    dynamic = tuple(axis for axis, size in enumerate(shape) if size is None or size < 0)
    return tuple(1 if axis in dynamic else int(size or 0) for axis, size in enumerate(shape)), dynamic


def infer_outputs(
    layer: Layer,
    evaluator: Evaluator,
    values: dict[Tensor, Array],
    dtype: str | None,
    quantization: Quantization | None,
    shape: Sequence[int | None] | None,
) -> list[Tensor]:
    """Give `layer` its outputs, and add their placeholders to `values`."""
    _count_options(layer)
    drafts = _drafts(layer)
    for slot, draft in enumerate(drafts):
        draft = replace(draft, name=f"{layer.name}:{slot}" if slot else layer.name)
        if slot == 0 or layer.operator in ("SPLIT", "SPLIT_V", "UNPACK"):
            if dtype not in (None, draft.dtype):
                draft = replace(draft, dtype=dtype, quantization=None)
            draft = replace(draft, quantization=quantization or draft.quantization)
        layer.outputs.append(draft)
    try:
        results = {each.tensor: each.stored for each in evaluator.expect(layer, values)}
    except Unsupported as error:
        if shape is None and not layer.subgraphs:
            raise InputError(f"Can't work out the shape of {layer.name}: {error}. Mend it, or give `shape`.") from None
        results = {}
    for slot, draft in enumerate(layer.outputs):
        own = results[draft].shape if draft in results else draft.shape
        sizes, dynamic = sizes_and_dynamic_axes(own if shape is None or slot else shape)
        if shape is None and any(each.dynamic_axes for each in layer.operands):
            # Which axes follow a dynamic one isn't known from a single run.
            dynamic = tuple(range(len(sizes)))
        tensor = layer.outputs[slot] = replace(draft, shape=sizes, dynamic_axes=dynamic)
        values[tensor] = results[draft] if draft in results else placeholder(tensor)
    return layer.outputs


def _count_options(layer: Layer) -> None:
    """Fill in the options that only repeat what the inputs say."""
    options, operands = layer.options, layer.operands
    if layer.operator == "PACK":
        options["values_count"] = len(operands)
    elif layer.operator == "UNPACK":
        options["num"] = operands[0].shape[options["axis"]]
    elif layer.operator == "SPLIT_V":
        options["num_splits"] = operands[1].shape[0]
    elif layer.operator == "DEPTHWISE_CONV_2D":
        options["depth_multiplier"] = operands[1].shape[-1] // operands[0].shape[-1]


def _drafts(layer: Layer) -> list[Tensor]:
    """A tensor of the right type for each output."""
    options = layer.options
    if layer.subgraphs and layer.operator != "CALL_ONCE":
        body = layer.subgraphs.get("body_subgraph_index") or next(iter(layer.subgraphs.values()))
        return [Tensor("", each.shape, each.dtype, each.quantization) for each in body.outputs]
    count = options.get("num_splits") or options.get("num") or 1
    if options.get("merge_outputs") is False:
        count = 2
    if options.get("kernel_type") == "BASIC":
        count = 4
    types = _TYPES.get(layer.operator, (options.get("output_type") or options.get("out_type"),) * count)
    if layer.operator == "UNIQUE":
        types = (None, options["idx_out_type"])
    slot = _DATA_SLOT.get(layer.operator, 0)
    data = (layer.inputs[slot] if slot < len(layer.inputs) else None) or Tensor("", (), "float32")
    return [Tensor("", (), each or data.dtype, None if each else data.quantization) for each in types]
