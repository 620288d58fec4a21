"""Measure trapline against gdbserver: the code behind scripts/bench.

A row (row.py) pairs a way to measure (measures.py) with a goal. Most measures run a scenario
(scenario.py): a program from programs/ and the gdb commands to time and to check. The real services
have their own measures, in services/. To add a row, add it to a module in rows/.
"""
