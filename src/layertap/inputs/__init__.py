"""Users' files and arrays as samples for a graph."""

from layertap.inputs.options import InputOptions
from layertap.inputs.samples import Samples, gather, with_shapes

__all__ = ["InputOptions", "Samples", "gather", "with_shapes"]
