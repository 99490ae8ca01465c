"""One ONNX node with seeded random options, which the generators in the onnx_* modules fill in."""

import numpy as np
from onnx import helper, numpy_helper

#: Each takes a Node, gives it inputs and options, and returns how many outputs it has.
GENERATORS = {}


def generates(*operators):
    def register(generator):
        GENERATORS.update(dict.fromkeys(operators, generator))
        return generator

    return register


class Node:
    """`operator` has its domain in front, if it has one. `dtype` is the type of its floats."""

    def __init__(self, operator, seed, dtype="float32", generator=None):
        self.operator, self.dtype, self.random = operator, np.dtype(dtype), np.random.default_rng(seed)
        self.opset, self.options, self.inputs, self.feeds, self.constants = 23, {}, [], {}, {}
        #: The name of an input that the first output is in proportion to, or nearly so.
        self.gain = None
        #: The slots of outputs that are left out, and of those whose type a runtime can't infer.
        self.omitted_outputs, self.typed_outputs = [], []
        count = (generator or GENERATORS[operator])(self)
        self.outputs = ["" if slot in self.omitted_outputs else f"y{slot}" for slot in range(count)]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, share=0.5):
        return bool(self.random.random() < share)

    def maybe(self, share=0.5, **choices):
        """Set each of these options, by chance, to one of its values."""
        for name, values in choices.items():
            if self.chance(share):
                self.options[name] = self.pick(*values)

    def floats(self, *shape, size=1.0):
        return self.random.normal(0, size, shape).astype(self.dtype)

    def scales(self, *shape, size=0.01):
        return (size * self.random.uniform(0.5, 1.5, shape)).astype(self.dtype)

    def integers(self, dtype, low, high, *shape):
        """From `low` to `high`, both included."""
        return np.asarray(self.random.integers(low, high + 1, shape)).astype(dtype)

    def feed(self, values, gain=False):
        self._add(self.feeds, values, gain)

    def constant(self, values, gain=False):
        self._add(self.constants, values, gain)

    def _add(self, kept, values, gain):
        """None leaves an optional input out."""
        name = "" if values is None else f"x{len(self.inputs)}"
        self.inputs.append(name)
        if name:
            kept[name] = np.asarray(values)
            self.gain = name if gain else self.gain

    def model(self):
        """Its outputs have no types where they need none, like inner tensors."""
        domain, _, name = self.operator.rpartition(".")
        last = max(slot for slot, given in enumerate(self.inputs) if given)
        graph = helper.make_graph(
            [helper.make_node(name, self.inputs[: last + 1], self.outputs, domain=domain, **self.options)],
            name,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)
                for name, values in self.feeds.items()
            ],
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.dtype), None)
                if slot in self.typed_outputs
                else helper.make_empty_tensor_value_info(name)
                for slot, name in enumerate(self.outputs)
                if name
            ],
            [numpy_helper.from_array(values, name) for name, values in self.constants.items()],
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def __repr__(self):
        given = self.feeds | self.constants
        inputs = {name: given[name].tolist() if given[name].size < 5 else given[name].shape for name in sorted(given)}
        return f"{self.operator} {self.dtype} {self.options} on {inputs}"
