"""Breakpoints and watchpoints: what is wanted, what is installed, and how threads pass."""
