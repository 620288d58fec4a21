"""Score a server with GDB's own test suite: the code behind scripts/gdb-testsuite."""
