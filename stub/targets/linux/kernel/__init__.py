"""Thin wrappers of the kernel's interfaces. They keep no state about any process."""
