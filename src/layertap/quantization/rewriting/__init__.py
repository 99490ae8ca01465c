"""A scheme as a real model: the shipped graph, with only the layers that it touches written again."""

from layertap.graph import Graph
from layertap.quantization.anatomy import Anatomy
from layertap.quantization.rewriting.onnx import OnnxRewriter
from layertap.quantization.rewriting.tflite import TFLiteRewriter
from layertap.quantization.scheme import Scheme


def rewritten(anatomy: Anatomy, scheme: Scheme) -> Graph:
    """Inputs and outputs keep their names, types and order."""
    rewriter = OnnxRewriter if anatomy.graph.format == "onnx" else TFLiteRewriter
    return rewriter(anatomy, scheme).graph()
