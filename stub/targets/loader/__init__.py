"""What the dynamic loader and libc know: libraries, symbols and thread-local storage."""
