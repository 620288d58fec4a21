"""What is debugged. `api` describes a target, and `linux` and `core` implement it."""


class TargetError(Exception):
    """A request cannot be met. The text names the cause, and the debugging goes on."""


class CallUnfinished(TargetError):
    """A process cannot be left yet, because a function that the client called has to return."""
