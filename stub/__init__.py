"""trapline: a remote debug stub for Linux."""

__version__ = "0.1.0"
