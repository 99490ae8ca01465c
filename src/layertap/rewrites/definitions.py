"""An operator written out in the simpler ones that define it."""

from pathlib import Path
from typing import Any

import numpy as np

from layertap.dialects import dialect
from layertap.dialects.onnx import TYPE_CODES
from layertap.dialects.quantized import plain
from layertap.graph import Graph, Tensor, input_layer, output_layer
from layertap.reference.tflite.reductions import L2_EPSILON
from layertap.rewrites.site import Made, Site, rewrite

_CLAMPS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}
#: The parameters of a fused activation, as its own operator calls them.
_PARAMETERS = {"HardSigmoid": ("alpha", "beta"), "Selu": ("alpha", "gamma")}


@rewrite(52, "is written out as the standard defines it", "ignores|instead|float64|exp")
def standard_body(site: Site) -> Made:
    """ONNX gives many operators a body of simpler ones."""
    if site.graph.format != "onnx" or "." in site.operator or site.layer.subgraphs or not (body := _body(site)):
        return None
    names = {tensor.name: tensor for tensor in site.layer.operands}
    ours: dict[Tensor, Tensor] = {tensor: names[tensor.name] for tensor in body.inputs}
    for layer in body.operations:
        if layer.operator == site.operator or layer.subgraphs:
            return None
        inputs = [each and (ours.get(each) or site.constant(each.data, each.dtype)) for each in layer.inputs]
        outputs = site.added(layer.copy(inputs=inputs, source=None, index=None), layer.outputs)
        ours.update(zip(layer.outputs, outputs, strict=True))
    return [ours[tensor] for tensor in body.outputs]


def _body(site: Site) -> Graph | None:
    from onnx import checker, inliner, load_from_string

    from layertap.models import onnx as files

    layer = site.layer
    moving = [
        Tensor(each.name, site.shape(each), each.dtype) for each in dict.fromkeys(layer.operands) if not each.constant
    ]
    by_name = {tensor.name: tensor for tensor in moving}
    alone = layer.copy(inputs=[each and by_name.get(each.name, each) for each in layer.inputs])
    graph = Graph([*map(input_layer, moving), alone, *map(output_layer, alone.outputs)], format="onnx")
    try:
        proto = load_from_string(files.write(graph)[0])
        inlined = inliner.inline_selected_functions(proto, [("", site.operator)], inline_schema_functions=True)
    except (RuntimeError, TypeError, checker.ValidationError):
        # It has no body for this opset, or this release of onnx can't expand one.
        return None
    return files.read(inlined.SerializeToString(), Path("body.onnx"))


@rewrite(25, "has its fused activation as a layer of its own", "activation")
def unfused(site: Site) -> Made:
    name, options = site.operator.removeprefix("com.microsoft.Fused"), dict(site.options)
    if name == site.operator or name not in ("Gemm", "Conv") or site.inputs[3]:
        return None
    activation, values = options.pop("activation", "Identity"), options.pop("activation_params", ())
    given = {
        key.removeprefix("activation_"): options.pop(key) for key in list(options) if key.startswith("activation_")
    }
    y = site.add(name, *site.layer.inputs, **options)
    if activation == "Clip":
        return site.add("Clip", y, *(np.array(each, y.dtype) for each in values))
    return site.add(activation, y, **given, **dict(zip(_PARAMETERS.get(activation, ("alpha",)), values, strict=False)))


@rewrite(58, "is computed in float32, between DequantizeLinear and QuantizeLinear", "wrap|truncat|zero point")
def quantized_as_float(site: Site) -> Made:
    operator, operands = plain(site.layer, copies=True)
    scales = site.output.quantization
    if site.graph.format != "onnx" or operator in (site.operator, "Where") or not scales:
        return None

    def parameters(tensor: Tensor) -> list[Any]:
        assert tensor.quantization
        shape = () if tensor.quantization.per_tensor else (-1,)
        return [
            tensor.quantization.scale.reshape(shape),
            tensor.quantization.zero_point.astype(tensor.dtype).reshape(shape),
        ]

    inputs = []
    for described, own in zip(operands, plain(site.layer)[1], strict=True):
        if not (described and own and described.quantization):
            return None
        stored = site.constant(own.data, own.dtype) if own.constant else own
        axis: Any = {} if described.quantization.per_tensor else {"axis": described.quantization.axis}
        inputs.append(site.add("DequantizeLinear", stored, *parameters(described), dtype="float32", **axis))
    options = {name: value for name, value in site.options.items() if name not in ("channels_last", "opset")}
    if site.options.get("channels_last"):
        last = len(site.shape(inputs[0])) - 1
        channels_first = site.add("Transpose", inputs[0], perm=(0, last, *range(1, last)))
        y = site.add(operator, channels_first, *inputs[1:], **options)
        y = site.add("Transpose", y, perm=(0, *range(2, last + 1), 1))
    else:
        y = site.add(operator, *inputs, **options)
    return site.add("QuantizeLinear", y, *parameters(site.output), dtype=site.output.dtype, quantization=scales)


@rewrite(58, "picks between dequantized values")
def quantized_choice(site: Site) -> Made:
    if site.operator != "com.microsoft.QLinearWhere":
        return None
    condition, *rest = site.inputs[:9]
    x, y = (site.add("DequantizeLinear", *rest[at : at + 3], dtype="float32") for at in (0, 3))
    chosen = site.add("Where", condition, x, y, dtype="float32")
    return site.add("QuantizeLinear", chosen, *rest[6:], dtype=site.output.dtype, quantization=site.output.quantization)


@rewrite(46, "rounds its quotient down, and adds 1 to a negative one that leaves a remainder", "round")
def quotient_by_floor(site: Site) -> Made:
    a, b = site.inputs[:2]
    if site.operator != "DIV" or a.is_float or a.quantization or site.options["fused_activation_function"] != "NONE":
        return None
    floor = site.add("FLOOR_DIV", a, b)
    has_remainder = site.add("NOT_EQUAL", site.add("MUL", floor, b), a, dtype="bool")
    is_negative = site.add("LESS", floor, site.filled((), 0, floor), dtype="bool")
    return site.add("ADD", floor, site.add("CAST", site.add("LOGICAL_AND", has_remainder, is_negative), dtype=a.dtype))


@rewrite(54, "is written out as a product of dequantized matrices")
def integer_product_as_float(site: Site) -> Made:
    def real(stored: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
        x, *rest = (
            site.add("Cast", each, dtype=scale.dtype, to=TYPE_CODES[scale.dtype]) for each in (stored, zero) if each
        )
        return site.add("Mul", site.add("Sub", x, *rest) if rest else x, scale)

    if site.operator == "com.microsoft.MatMulIntegerToFloat":
        a, b, a_scale, b_scale, a_zero, b_zero, bias = site.inputs[:7]
    elif site.operator == "com.microsoft.DynamicQuantizeMatMul":
        x, b, b_scale, b_zero, bias = site.inputs[:5]
        layer = dialect(site.graph).make("DynamicQuantizeLinear", [x], "")
        a, a_scale, a_zero = site.added(layer, [Tensor("", (), each) for each in ("uint8", "float32", "uint8")])
    else:
        return None
    y = site.add("MatMul", real(a, a_scale, a_zero), real(b, b_scale, b_zero))
    return site.add("Add", y, bias) if bias else y


def _reduced(site: Site, operator: str, x: Tensor, axes: list[int]) -> Tensor:
    """The axes became an input with opset 18."""
    return site.add(operator, x, axes) if site.opset >= 18 else site.add(operator, x, axes=tuple(axes))


@rewrite(54, "is written out as a root of a mean square", "epsilon")
def root_mean_square(site: Site) -> Made:
    x, scale = site.inputs[:2]
    if site.operator != "SimplifiedLayerNormalization" or len(site.layer.outputs) > 1:
        return None
    axes = list(range(len(site.shape(x)))[site.options.get("axis", -1) :])
    mean = _reduced(site, "ReduceMean", site.add("Mul", x, x), axes)
    root = site.add("Sqrt", site.add("Add", mean, site.filled((), site.options.get("epsilon", 1e-5), x)))
    return site.add("Mul", site.add("Div", x, root), scale)


@rewrite(54, "is written out as a quotient by the root of a sum of squares")
def unit_length(site: Site) -> Made:
    x = site.inputs[0]
    if site.operator != "L2_NORMALIZATION" or not x.is_float:
        return None
    length = site.add("SQRT", site.add("SUM", site.add("MUL", x, x), [len(site.shape(x)) - 1], keep_dims=True))
    return site.add("DIV", x, site.add("MAXIMUM", length, site.filled((), L2_EPSILON, x)))


@rewrite(54, "is written out as a quotient by a norm")
def quotient_by_norm(site: Site) -> Made:
    if site.operator != "LpNormalization":
        return None
    x = site.inputs[0]
    norm = _reduced(site, f"ReduceL{site.options.get('p', 2)}", x, [site.options.get("axis", -1)])
    zero = site.filled((), 0, x)
    return site.add(
        "Where", site.add("Greater", norm, zero, dtype="bool"), site.add("Div", x, norm), zero, dtype=x.dtype
    )


@rewrite(46, "is written out as maxima and minima", "alpha|instead")
def piecewise(site: Site) -> Made:
    x = site.inputs[0]
    if site.operator in _CLAMPS:
        for operator, bound in zip(("MAXIMUM", "MINIMUM"), _CLAMPS[site.operator], strict=True):
            x = x if bound is None else site.add(operator, x, site.filled((), bound, x))
        return x
    if site.operator not in ("PRELU", "LEAKY_RELU") or not x.is_float:
        return None
    slope, zero = site.inputs[1] or site.filled((), site.options["alpha"], x), site.filled((), 0, x)
    return site.add("ADD", site.add("MAXIMUM", x, zero), site.add("MUL", site.add("MINIMUM", x, zero), slope))


@rewrite(46, "is written out as a line between two bounds", "ignores")
def hard_sigmoid(site: Site) -> Made:
    if site.operator != "HardSigmoid":
        return None
    x, alpha, beta = site.inputs[0], site.options.get("alpha", 0.2), site.options.get("beta", 0.5)
    for operator, number in (("Mul", alpha), ("Add", beta), ("Max", 0), ("Min", 1)):
        x = site.add(operator, x, site.filled((), number, x))
    return x


@rewrite(46, "is written out as a maximum and a minimum", "ignores m")
def clip(site: Site) -> Made:
    if site.operator != "Clip":
        return None
    x, *given = site.inputs[:3]
    for operator, name, bound in zip(("Max", "Min"), ("min", "max"), given, strict=True):
        bound = site.filled((), site.options[name], x) if name in site.options else bound
        x = site.add(operator, x, bound) if bound else x
    return x if site.layers else None


@rewrite(18, "is written without its reduction, as it reduces no axis", "noop|unchanged")
def no_reduction(site: Site) -> Made:
    is_idle = site.options.get("noop_with_empty_axes") and not (site.inputs[1] and site.value(site.inputs[1]).size)
    if not is_idle:
        return None
    x = site.inputs[0]
    if site.operator == "ReduceSumSquare":
        return site.add("Mul", x, x)
    return site.add({"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}.get(site.operator, "Identity"), x)


@rewrite(46, "is written out as a sum of its two sides", "float64")
def shrink(site: Site) -> Made:
    x, limit, bias = site.inputs[0], site.options.get("lambd", 0.5), site.options.get("bias", 0)
    if site.operator != "Shrink" or not x.is_float:
        return None

    def side(comparison: str, sign: int) -> Tensor:
        beyond = site.add(comparison, x, site.filled((), sign * limit, x), dtype="bool")
        moved = site.add("Sub", x, site.filled((), sign * bias, x))
        return site.add("Mul", moved, site.add("Cast", beyond, dtype=x.dtype, to=TYPE_CODES[x.dtype]))

    return site.add("Add", side("Less", -1), side("Greater", 1))


@rewrite(47, "takes the last of its running sums", "through float")
def running_sums(site: Site) -> Made:
    x, given = site.inputs[:2]
    if site.operator not in ("ReduceSum", "ReduceL1", "ReduceSumSquare") or (given and not given.constant):
        return None
    terms = {"ReduceL1": ("Abs", x), "ReduceSumSquare": ("Mul", x, x)}.get(site.operator)
    y, rank = site.add(*terms) if terms else x, len(site.shape(x))
    axes = (site.value(given).tolist() if given else site.options.get("axes")) or range(rank)
    for axis in sorted({each % rank for each in axes}, reverse=True):
        last = [-1] if site.options.get("keepdims", 1) else -1
        y = site.add("Gather", site.add("CumSum", y, axis), last, axis=axis)
    return y if site.layers else None


@rewrite(46, "takes off its largest value first, and adds it back", "largest value")
def stable_log_sum_exp(site: Site) -> Made:
    x, *axes = site.layer.inputs
    if site.operator != "ReduceLogSumExp" or x is None:
        return None
    keeping: dict[str, Any] = {**site.options, "keepdims": 1}
    kept = site.add("ReduceMax", x, *axes, **keeping)
    (y,) = site.again([site.add("Sub", x, kept), *axes])
    return site.add("Add", y, site.add("ReduceMax", x, *axes, **site.options))
