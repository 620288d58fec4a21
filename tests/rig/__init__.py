"""Real trapline, real gdb and real programs, for the end-to-end tests."""
