"""The release of layertap."""

__version__ = "0.1.0"
