"""What a layer does besides its main work, as a layer of its own."""

from typing import Any

import numpy as np

from layertap.dialects import is_recurrent
from layertap.dialects.quantized import DATA_AND_BIAS
from layertap.rewrites.site import Made, Site, rewrite

_ACTIVATION = "fused_activation_function"
_BOUNDS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
_FLAT_BEYOND = 20


def _without_activation(site: Site) -> Any:
    """In a recurrent layer, the option is the activation of its cells."""
    if is_recurrent(site.layer) or site.options.get(_ACTIVATION, "NONE") == "NONE":
        return None
    return site.again(site.inputs, (), **{_ACTIVATION: "NONE"})[0]


@rewrite(10, "has its fused activation as a layer of its own", "activation")
def separate_activation(site: Site) -> Made:
    y = _without_activation(site)
    return y and site.add(site.options[_ACTIVATION], y)


@rewrite(11, "has its fused activation as a maximum and a minimum", "activation")
def activation_as_bounds(site: Site) -> Made:
    if site.options.get(_ACTIVATION) not in _BOUNDS or not (y := _without_activation(site)):
        return None
    for operator, bound in zip(("MAXIMUM", "MINIMUM"), _BOUNDS[site.options[_ACTIVATION]], strict=True):
        y = y if bound is None else site.add(operator, y, site.filled((), bound, y))
    return y


@rewrite(30, "adds its bias in a layer of its own", "bias")
def separate_bias(site: Site) -> Made:
    slot = DATA_AND_BIAS.get(site.operator, (0, None))[1]
    bias = None if slot is None else site.inputs[slot]
    if slot is None or bias is None or not (bias.is_float and site.output.is_float) or site.options.get("beta", 1) != 1:
        return None
    inputs = [*site.inputs[:slot], site.filled(site.shape(bias), 0, bias)]
    if site.graph.format == "tflite":
        (y,) = site.again(inputs, (), **{_ACTIVATION: "NONE"})
        return site.add("ADD", y, bias, **{_ACTIVATION: site.options[_ACTIVATION]})
    (y,) = site.again(inputs)
    by_channel = [-1, *[1] * (len(site.shape(y)) - 2)]
    return site.add("Add", y, bias if site.operator == "Gemm" else site.add("Reshape", bias, by_channel))


@rewrite(20, "gets its causal mask as an input", "causal")
def explicit_mask(site: Site) -> Made:
    if site.operator != "Attention" or not site.options.get("is_causal") or any(site.layer.inputs[6:]):
        return None
    q, k, v, mask, past = site.inputs[:5]
    before = site.shape(past)[2] if past else 0
    visible = np.arange(before + site.shape(k)[-2]) <= before + np.arange(site.shape(q)[-2])[:, None]
    if mask is None:
        mask = site.constant(visible)
    elif mask.dtype == "bool":
        mask = site.add("And", mask, visible)
    else:
        mask = site.add("Add", mask, np.where(visible, 0, -np.inf).astype(mask.dtype))
    return site.again([q, k, v, mask, *site.inputs[4:]], is_causal=None)


@rewrite(20, "gets its zero points unpacked, as floats", "input 3|zero point")
def unpacked_zero_points(site: Site) -> Made:
    x, packed, scales, zeros = site.inputs[:4]
    if not site.operator.endswith("MatMulNBits") or zeros is None or zeros.dtype != "uint8" or zeros.data is None:
        return None
    bits, rows = site.options.get("bits", 4), site.options["N"]
    fields = (zeros.data.reshape(rows, -1, 1) >> np.arange(0, 8, bits)) & (2**bits - 1)
    unpacked = fields.reshape(rows, -1)[:, : site.value(scales).size // rows]
    return site.again([x, packed, scales, site.constant(unpacked, scales.dtype), *site.inputs[4:]])


@rewrite(20, "takes each term off its running sum in a layer of its own", "exclusive")
def inclusive_sum(site: Site) -> Made:
    if site.operator not in ("CUMSUM", "CumSum") or not site.options.get("exclusive"):
        return None
    (y,) = site.again(site.inputs, exclusive=False if site.operator == "CUMSUM" else None)
    return site.add("SUB" if site.operator == "CUMSUM" else "Sub", y, site.inputs[0])


@rewrite(20, "has its start held within the tensor by layers of their own")
def clamped_start(site: Site) -> Made:
    if site.operator != "DYNAMIC_UPDATE_SLICE":
        return None
    x, update, start = site.inputs[:3]
    room = site.constant(np.subtract(site.shape(x), site.shape(update)), start.dtype)
    return site.again([x, update, site.add("MAXIMUM", site.add("MINIMUM", start, room), site.filled((), 0, start))])


@rewrite(27, "takes its inputs two at a time", "ignores input")
def two_at_a_time(site: Site) -> Made:
    y, *others = site.layer.inputs
    if site.operator not in ("Max", "Min", "Sum", "Mean") or y is None or len(others) < 2:
        return None
    for each in others:
        y = site.add("Add" if site.operator in ("Sum", "Mean") else site.operator, y, each)
    return site.add("Div", y, site.filled((), len(others) + 1, y)) if site.operator == "Mean" else y


@rewrite(27, "is a slice for each of its outputs")
def split_as_slices(site: Site) -> Made:
    if site.operator not in ("SPLIT", "SPLIT_V"):
        return None
    x, axis = (site.inputs[1], site.inputs[0]) if site.operator == "SPLIT" else (site.inputs[0], site.inputs[2])
    start, along, parts = [0] * len(site.shape(x)), site.value(axis).item(), []
    for shape in map(site.shape, site.layer.outputs):
        parts.append(site.add("SLICE", x, list(start), list(shape)))
        start[along] += shape[along]
    return parts


@rewrite(27, "has its input held to where the function is flat", "overflows")
def bounded_input(site: Site) -> Made:
    """Beyond the bound, these differ from their limit by less than float32 shows."""
    x = site.inputs[0]
    if site.operator not in ("Tanh", "Softplus") or not x.is_float:
        return None
    held = site.add("Min", x, site.filled((), _FLAT_BEYOND, x))
    if site.operator == "Softplus":
        return site.add("Max", site.again([held])[0], x)
    return site.again([site.add("Max", held, site.filled((), -_FLAT_BEYOND, x))])
