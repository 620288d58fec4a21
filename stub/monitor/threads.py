"""`monitor threads`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from stub.monitor.command import Command, Context, Report, render
from stub.monitor.locks import Wait, cycles, futex_wait
from stub.targets import TargetError
from stub.targets.api.activity import BlockedCall, Usage
from stub.targets.loader.memory import Memory

_USAGE_HEADINGS = {
    "user": "User",
    "system": "System",
    "cpu_wait": "CPU-wait",
    "lock_wait": "Lock",
    "sleep": "Sleep",
    "before_attach": "Earlier",
    "voluntary_switches": "Switches",
    "involuntary_switches": "Preempted",
}


class _Finding(NamedTuple):
    tid: int
    name: str
    usage: Usage | None
    call: BlockedCall | None
    wait: Wait | None
    # The thread of this process that it waits for, by the id that the debugger knows.
    waits_for: int | None


def _threads(context: Context, _: str) -> Report:
    findings = list(_examine(context))
    rings = cycles({each.tid: each.waits_for for each in findings if each.waits_for})
    timed = {each.tid for each in findings if each.wait and each.wait.timed}
    deadlocks = [ring for ring in rings if timed.isdisjoint(ring)]
    lines = [
        *_legend(findings),
        *(_describe_wait(each, each.wait) for each in findings if each.wait and each.wait.holder),
        *(_describe_ring(ring, ring in deadlocks) for ring in rings),
    ]
    text = _table(findings) + "".join(f"{line}\n" for line in lines)
    return Report(text, {"threads": list(map(_record, findings)), "deadlocks": deadlocks})


def _examine(context: Context) -> Iterator[_Finding]:
    threads, memory = context.threads, Memory(context.process)
    tids = {thread.own_tid(): thread.id.tid for thread in threads}
    for done, thread in enumerate(threads):
        context.progress("Examining threads", done, len(threads))
        with suppress(TargetError):  # it was running, and has exited
            call = thread.blocked_call()
            wait = futex_wait(memory, call, tids) if call else None
            waits_for = tids.get(wait.holder or 0) if wait else None
            name = thread.name_and_core()[0].decode(errors="replace")
            usage = context.target.timing.usage(thread.id) if context.target.timing else None
            yield _Finding(thread.id.tid, name, usage, call, wait, waits_for)


def _shown_fields(findings: Sequence[_Finding]) -> list[str]:
    usages = [finding.usage for finding in findings if finding.usage]
    attached = any(usage.before_attach for usage in usages)
    return [name for name in Usage._fields if usages and (attached or name != "before_attach")]


def _table(findings: Sequence[_Finding]) -> str:
    fields = _shown_fields(findings)
    rows = (
        (
            each.tid,
            repr(each.name)[1:-1] or None,  # a name may hold a newline
            *(getattr(each.usage, name, None) for name in fields),
            _describe_call(each),
        )
        for each in findings
    )
    return render(("Thread", "Name", *map(_USAGE_HEADINGS.__getitem__, fields), "Blocked in"), rows)


def _legend(findings: Sequence[_Finding]) -> Iterator[str]:
    fields = _shown_fields(findings)
    if not fields:
        yield "A core file holds no times or context switches for its threads."
        return
    yield "Seconds, without the debugger's stops. Samples divide Lock from Sleep."
    if "before_attach" in fields:
        yield "Earlier: on a lock or asleep before trapline attached."
    if any(each.usage and each.usage.cpu_wait is None for each in findings):
        yield "Without CONFIG_SCHED_INFO in the kernel, CPU-wait counts as Lock or Sleep."


def _describe_call(finding: _Finding) -> str | None:
    if finding.call and finding.wait:
        return f"{finding.call.name} {finding.wait.address:#x}"
    return finding.call.name if finding.call else None


def _describe_wait(finding: _Finding, wait: Wait) -> str:
    start = f"Thread {finding.tid} waits{', with a timeout,' if wait.timed else ''}"
    if wait.kind == "join":
        return f"{start} to join thread {finding.waits_for}."
    start += f" for mutex {wait.address:#x}, whose owner is thread"
    if finding.waits_for:
        return f"{start} {finding.waits_for}."
    return f"{start} {wait.holder}, which has exited or is in another process."


def _describe_ring(ring: Sequence[int], is_deadlock: bool) -> str:
    path = " -> ".join(map(str, [*ring, ring[0]]))
    if is_deadlock:
        return f"Found a deadlock cycle: thread {path}."
    return f"Threads {path} wait for each other until a timeout."


def _record(finding: _Finding) -> dict[str, object]:
    call, wait = finding.call, finding.wait
    return {
        "tid": finding.tid,
        "name": finding.name,
        **(finding.usage._asdict() if finding.usage else dict.fromkeys(Usage._fields)),
        "syscall": call and call.name,
        "wait": wait
        and {
            "kind": wait.kind,
            "address": f"{wait.address:#x}",
            "owner": finding.waits_for or wait.holder,
            "timed": wait.timed,
        },
    }


_SUMMARY = "Show where each thread's time went, what it waits for, and any deadlock"
COMMANDS = (Command("threads", "", _SUMMARY, _threads),)
