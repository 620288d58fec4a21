"""Breakpoints and watchpoints: one module per mechanism, and the planner that chooses."""
