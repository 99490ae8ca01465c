"""Exact arithmetic: what each layer should give, and how far a healthy kernel may be from it."""

from layertap.reference.allowance import FLOAT32, PRECISIONS, Precision
from layertap.reference.evaluator import Evaluator
from layertap.reference.expected import Expected
from layertap.reference.kernel import Exact, State, Unknown, Unsupported
from layertap.reference.tables import knows, operators

__all__ = [
    "FLOAT32",
    "PRECISIONS",
    "Evaluator",
    "Exact",
    "Expected",
    "Precision",
    "State",
    "Unknown",
    "Unsupported",
    "knows",
    "operators",
]
