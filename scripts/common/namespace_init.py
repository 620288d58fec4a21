"""Process 1 of the private namespaces: raise loopback, run a command and reap orphans."""

import fcntl
import os
import signal
import socket
import struct
import sys

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def main(command: list[str]) -> int:
    with socket.socket() as sock:
        fcntl.ioctl(sock, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    # Ctrl-C reaches the command too, which may have things to tidy before the namespace ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A background shell job ignores SIGINT, which the debugged programs would inherit.
    defaults = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
    child = os.posix_spawnp(command[0], command, os.environ, setsigdef=defaults)
    while True:
        pid, status = os.wait()
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
