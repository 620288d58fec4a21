"""Reports on the machine and on its processes. Nothing here changes a process."""
