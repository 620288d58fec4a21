"""Which test cases and stressors are run, and why some are not."""

# Each module is cut into so many slices, so that one takes a few seconds.
SLICES = {
    "test_os": 1,
    "test_io": 10,
    "test_socket": 8,
    "test_signal": 8,
    "test_threading": 4,
    "test_mmap": 1,
    "test_subprocess": 8,
}

_FAMILIES = "VSOCK CAN ISOTP J1939 RDS TIPC QIPCRTR Bluetooth SCTP CryptoAPI"
_NOT_PRIVATE = "This kind of socket reaches past the namespaces, or loads a kernel module."
LEFT_OUT = {
    **{f"test.test_socket.*{family}*": _NOT_PRIVATE for family in _FAMILIES.split()},
    "*.test_signal.StressTest.test_stress_delivery_*": "It times its timers to size its work.",
    "*.EventTests.test_set_and_clear": "Five threads have a quarter of a second to begin waiting.",
    "*.BarrierTests.test_default_timeout": "Five threads must arrive within 0.3 s of each other.",
    "*.test_waitfor_timeout": "It measures a wait of 0.1 s, and allows it one second.",
}

# These use nothing but their own memory, files and descriptors. The options keep them small.
_NEED_NO_OPTIONS = """
    aio aiol context dup epoll eventfd fault fifo futex get getdent getrandom io-uring itimer
    longjmp membarrier mincore mprotect mq msg mutex pipe poll rseq sem sem-sysv sigabrt sigchld
    sigfd sigfpe sigio signal signest sigpending sigpipe sigq sigrt sigsegv sigsuspend sigtrap
    sock sockpair splice str tee timer timerfd udp wait zero
"""
STRESSORS = {
    **dict.fromkeys(_NEED_NO_OPTIONS.split(), ""),
    "fork": "--fork-max 2",
    "hdd": "--hdd-bytes 4M",
    "malloc": "--malloc-bytes 64K --malloc-max 256 --malloc-pthreads 2",
    "memfd": "--memfd-bytes 4M --memfd-fds 8",
    "mmap": "--mmap-bytes 4M --mmap-mprotect",
    "mremap": "--mremap-bytes 4M",
    "msync": "--msync-bytes 4M",
    "pthread": "--pthread-max 8",
    "qsort": "--qsort-size 4096",
    "sendfile": "--sendfile-size 1M",
    "vm": "--vm-bytes 4M",
    "vm-rw": "--vm-rw-bytes 4M",
    "vm-splice": "--vm-splice-bytes 64K",
}
