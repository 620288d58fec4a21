"""Formats of the kernel that live processes and core files share."""
