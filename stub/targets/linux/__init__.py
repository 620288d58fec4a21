"""Live Linux processes, through ptrace, perf and /proc."""
