"""Threads, a child, a signal and the allocator at work around one watched megabyte."""

import ctypes
import hashlib
import json
import os
import signal
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor


def digest(seed):
    text = json.dumps({str(i): [i * seed, str(i)] for i in range(50)})
    return hashlib.sha256(zlib.decompress(zlib.compress(text.encode()))).hexdigest()


block = bytearray(1 << 20)
print("BLOCK", ctypes.addressof(ctypes.c_char.from_buffer(block)), flush=True)
os.getpriority(os.PRIO_PROCESS, 0)  # where gdb sets its points

signal.signal(signal.SIGALRM, lambda *_: print("RESULT signal"))
signal.raise_signal(signal.SIGALRM)
with ThreadPoolExecutor(3) as pool:
    digests = list(pool.map(digest, range(6)))
    pool.submit(block.__setitem__, 0, 1).result()
block[-1] = 2
with subprocess.Popen(["echo", "child"], stdout=subprocess.PIPE, bufsize=0) as child:
    child.stdout.readinto(memoryview(block)[500_000:])
os.getloadavg()  # one of the breakpoints
print("RESULT", hashlib.sha256("".join(digests).encode() + block).hexdigest())
