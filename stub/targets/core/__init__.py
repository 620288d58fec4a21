"""A core file, from the kernel or from `gcore`, as a target that can only be read."""
