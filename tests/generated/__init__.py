"""Generators of one-layer models. Importing a family adds its operators to CASES."""

from generated import elementwise, movement, sequences, weighted
from generated.maker import CASES, Maker

__all__ = ["CASES", "Maker", "elementwise", "movement", "sequences", "weighted"]
