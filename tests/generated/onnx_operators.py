"""Generators of one-node ONNX models: `Node(operator, seed, dtype)`, for any operator in GENERATORS."""

from generated import onnx_attention, onnx_fused, onnx_signals
from generated.onnx_node import GENERATORS, Node

__all__ = ["GENERATORS", "Node", "onnx_attention", "onnx_fused", "onnx_signals"]
