"""Graphs from Python calls."""

from layertap.builder.builder import Builder

__all__ = ["Builder"]
