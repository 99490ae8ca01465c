"""Graphs, layers and tensors, as their file describes them."""

from layertap.graph.cut import ancestors, cut, with_ancestors
from layertap.graph.graph import DEBUG, ETHOS_U, INPUT, OUTPUT, Graph, Layer, input_layer, output_layer
from layertap.graph.permute import permute
from layertap.graph.tensor import Array, Constant, Quantization, Tensor, limits, numpy_type, type_name, without_ones

__all__ = [
    "DEBUG",
    "ETHOS_U",
    "INPUT",
    "OUTPUT",
    "Array",
    "Constant",
    "Graph",
    "Layer",
    "Quantization",
    "Tensor",
    "ancestors",
    "cut",
    "input_layer",
    "limits",
    "numpy_type",
    "output_layer",
    "permute",
    "type_name",
    "with_ancestors",
    "without_ones",
]
