"""Rewrites of a graph, one a file. Each edits the graph that it is given, and says whether it changed anything."""

from layertap.passes.add_debug import add_debug, tappable, without_debug

__all__ = ["add_debug", "tappable", "without_debug"]
