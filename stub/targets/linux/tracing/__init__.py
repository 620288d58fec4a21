"""Serves a trace experiment in a live process: by pads where it can, and otherwise by traps."""
