"""Live patching: redirecting a process's functions to those of a library, and back."""
