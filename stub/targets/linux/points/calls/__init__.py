"""The program's system calls: which of them are stopped, and how those get past the points."""
