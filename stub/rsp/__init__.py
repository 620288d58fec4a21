"""The GDB Remote Serial Protocol. No ptrace, no sockets: bytes in, bytes out."""
