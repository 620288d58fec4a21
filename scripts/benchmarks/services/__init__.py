"""Real services under load, measured with and without a debugger attached.

catalogue.py says how to start and load each one, and instance.py keeps one running for a row.
points.py has the points to set in it, and speed.py attaches, measures and checks.
"""
