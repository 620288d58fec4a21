"""Transports, who may connect, and the loop that serves one client at a time."""
