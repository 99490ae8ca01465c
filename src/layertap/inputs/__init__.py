"""Users' files and arrays as samples for a graph."""

from layertap.inputs.loader import with_loader
from layertap.inputs.matcher import source_files
from layertap.inputs.options import InputOptions
from layertap.inputs.samples import Samples, gather, is_empty, with_shapes

__all__ = ["InputOptions", "Samples", "gather", "is_empty", "source_files", "with_loader", "with_shapes"]
