"""Exercise much of the interpreter briefly: a line that gets no pad costs a trap at each turn."""

import _thread
import marshal

SOURCE = """
class Node:
    def __init__(self, *items): self.items = {str(item): [item] * 3 for item in items}
    def __repr__(self): return f"Node({sorted(self.items.items())!r})"
def walk(count):
    for index in range(count):
        try: yield Node(index, 7**40 // index, (index / 3, "é".upper()))
        except ZeroDivisionError as error: yield error
"""


def work():
    scope = {}
    exec(marshal.loads(marshal.dumps(compile(SOURCE, "source", "exec"))), scope)
    print("RESULT", ascii(list(scope["walk"](20))))
    finished.release()


finished = _thread.allocate_lock()
finished.acquire()
_thread.start_new_thread(work, ())
finished.acquire()
