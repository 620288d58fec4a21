"""Traced threads and their memory, and the one place that waits for them."""
