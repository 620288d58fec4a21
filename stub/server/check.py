"""`trapline --check`: what this kernel and container allow, and the cure for what is missing."""

import os

from stub import __version__
from stub.diagnostics import warn
from stub.targets import TargetError
from stub.targets.linux.host.probes import survey


def check() -> int:
    """Return 0 if programs can be debugged here. Only ptrace has no substitute."""
    try:
        findings = survey()
    except (TargetError, OSError) as error:
        warn(str(error))
        return 1
    system = os.uname()
    print(f"trapline {__version__} on Linux {system.release}, {system.machine}")
    width = max(len(finding.name) for finding in findings)
    for name, works, detail in findings:
        print(f"{name:<{width}}  {'yes' if works else 'no':<3}  {detail}")
    return 0 if findings[0].works else 1
