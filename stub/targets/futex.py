"""The second argument of the `futex` system call."""

WAIT, WAKE, REQUEUE, CMP_REQUEUE, LOCK_PI = 0, 1, 3, 4, 6
WAIT_BITSET, WAKE_BITSET, WAIT_REQUEUE_PI, LOCK_PI2 = 9, 10, 11, 13
# The bits that hold one of the above, and the flag for a word that no other process shares.
OPERATION, PRIVATE = 0x7F, 0x80

PLAIN_WAITS = (WAIT, WAIT_BITSET)
LOCKS = (LOCK_PI, LOCK_PI2)
WAITS = (*PLAIN_WAITS, *LOCKS, WAIT_REQUEUE_PI)
WAKES = (WAKE, REQUEUE, CMP_REQUEUE, WAKE_BITSET)
