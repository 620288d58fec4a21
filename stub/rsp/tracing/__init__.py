"""The tracepoint packets."""
