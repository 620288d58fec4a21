"""Making a stopped thread run a system call or a function for us."""
