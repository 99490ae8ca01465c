"""A layer without an option that its kernel mishandles. What the option did goes into the weights."""

import contextlib
import math

import numpy as np

from layertap.reference import Evaluator, Unsupported
from layertap.rewrites.site import Made, Site, rewrite


def _is_needless(site: Site, name: str) -> bool:
    layer = site.layer.copy(options={key: value for key, value in site.options.items() if key != name})
    with contextlib.suppress(Unsupported):
        own, other = (Evaluator().expect(each, site.values) for each in (site.layer, layer))
        return all(a.tensor.is_numeric and np.array_equal(a.stored, b.stored) for a, b in zip(own, other, strict=True))
    return False


@rewrite(19, "goes without the options that have no effect on it")
def needless_options(site: Site) -> Made:
    """Those that are a plain number. One that gives sizes may be needed by the format, whatever it does."""
    numbers = [name for name, value in site.options.items() if isinstance(value, int | float)]
    needless = [name for name in numbers if _is_needless(site, name)] if site.graph.format == "onnx" else []
    return site.again(site.inputs, (), **dict.fromkeys(needless)) if needless else None


@rewrite(21, "has its scale in the weights of its queries", "scale")
def scale_in_weights(site: Site) -> Made:
    x, weights, bias = site.inputs[:3]
    if site.operator != "com.microsoft.Attention" or not site.options.get("scale"):
        return None
    if not all(each.constant for each in (weights, bias) if each):
        return None
    columns = site.shape(weights)[1]
    queries = site.options.get("qkv_hidden_sizes", [columns // 3])[0]
    factor = site.options["scale"] * math.sqrt(queries / site.options["num_heads"])
    factors = np.where(np.arange(columns) < queries, factor, 1)
    scaled = [each and site.constant(site.value(each) * factors, each.dtype) for each in (weights, bias)]
    return site.again([x, *scaled, *site.inputs[3:]], scale=None)


@rewrite(21, "gets the input gate's weights, negated, for its forget gate", "input_forget")
def uncoupled_gates(site: Site) -> Made:
    """One less a sigmoid is the sigmoid of the negative. ONNX's gates go input, output, forget."""
    if site.operator != "LSTM" or site.graph.format != "onnx" or not site.options.get("input_forget"):
        return None
    inputs, cells = list(site.inputs), site.shape(site.inputs[2])[-1]
    # The weights, the recurrent weights, the two biases in one, and the peepholes.
    for slot, starts in {1: [0], 2: [0], 3: [0, 4 * cells], 7: [0]}.items():
        if slot < len(inputs) and inputs[slot]:
            if not inputs[slot].constant:
                return None
            values = site.value(inputs[slot]).copy()
            for start in starts:
                values[:, start + 2 * cells : start + 3 * cells] = -values[:, start : start + cells]
            inputs[slot] = site.constant(values)
    return site.again(inputs, input_forget=None)
