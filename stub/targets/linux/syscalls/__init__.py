"""The program's own system calls: which to see, what they touch, and how they restart."""
