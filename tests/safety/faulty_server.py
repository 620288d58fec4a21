"""usage: faulty_server.py MODULE CLASS METHOD CALLS TRAPLINE ARGUMENT...

Runs trapline with a bug: one call of a method, after so many, raises an exception.
"""

import sys
from importlib import import_module
from itertools import count

from stub.cli import main

module, class_name, method, calls, *sys.argv = sys.argv[1:]
owner = getattr(import_module(module), class_name)
sound, numbers = getattr(owner, method), count()


def faulty(*arguments, **named):
    if next(numbers) == int(calls):
        raise ZeroDivisionError("a planted bug")
    return sound(*arguments, **named)


setattr(owner, method, faulty)
main()
