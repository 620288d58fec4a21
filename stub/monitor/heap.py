"""`monitor heap verify`, `heap leaks` and `heap block`."""

from stub.monitor.command import Command, CommandError, Context, Report, render
from stub.targets import TargetError
from stub.targets.heap.damage import Damage
from stub.targets.heap.leaks import LeakSearch
from stub.targets.heap.survey import State, Survey, look_up

_SAMPLES = 3
_LISTED_SIZES = 50


def _survey(context: Context) -> Survey:
    process, threads = context.process, context.threads
    for thread in threads:
        try:
            thread.get(process.arch.pc)
        except TargetError:
            raise CommandError(
                f"Thread {thread.id.tid} is running, and the heap must hold still. "
                "Stop every thread first, with 'interrupt -a'."
            ) from None
    return Survey(process, threads, context.progress)


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _hex(address: int | None) -> str | None:
    return None if address is None else f"{address:#x}"


def _report(text: str, notes: list[str], **data: object) -> Report:
    return Report(text + "".join(f"Note: {note}\n" for note in notes), {**data, "notes": notes})


def _verify(context: Context, _: str) -> Report:
    survey = _survey(context)
    damage, unjudged, is_partial = survey.verdict()
    notes = [
        f"malloc is in the middle of changing {part}, so that is not judged. "
        "Let the program run on, and ask again."
        for part in unjudged
    ]
    if is_partial:
        notes.append("there is more damage than is listed.")
    if damage and not survey.activity.is_known:
        notes.append("the program is stripped, so a stop inside malloc cannot be told from damage.")
    if survey.activity.abort_message:
        notes.append(f"glibc has stopped the program with: {survey.activity.abort_message}")
    text = "".join(map(_describe, damage)) or "no corruption\n"
    findings = [
        {
            "kind": each.kind,
            "block": _hex(each.block),
            "detail": each.detail,
            "culprit": _hex(each.culprit),
            "watch": _watch(each),
        }
        for each in damage
    ]
    return _report(text, notes, damage=findings, unjudged=unjudged)


def _describe(damage: Damage) -> str:
    where = f" at block {damage.block:#x}" if damage.block else ""
    lines = [f"{damage.kind}{where}: {damage.detail}"]
    if damage.culprit:
        lines.append(f"  block {damage.culprit:#x} probably overran")
    if watch := _watch(damage):
        lines.append(f"  to catch the writer on the next run: {watch}")
    return "".join(f"{line}\n" for line in lines)


def _watch(damage: Damage) -> str | None:
    """Suggest a `watch` command. Its condition skips malloc's own writes to the same word."""
    if damage.word is None:
        return None
    word = f"*(unsigned long *) {damage.word:#x}"
    return f"watch {word}" + ("" if damage.value is None else f" if {word} == {damage.value:#x}")


def _leaks(context: Context, _: str) -> Report:
    survey = _survey(context)
    leaks = LeakSearch(survey, context.progress).run()
    groups = [
        (size, len(blocks), size * len(blocks), [f"{block:#x}" for block in blocks[:_SAMPLES]])
        for size, blocks in leaks.by_size.items()
    ]
    groups.sort(key=lambda group: (-group[2], -group[0]))
    count, total = sum(group[1] for group in groups), sum(group[2] for group in groups)
    rows = [(*figures, " ".join(samples)) for *figures, samples in groups[:_LISTED_SIZES]]
    text = render(("Size", "Blocks", "Bytes", "Samples"), rows) if rows else ""
    if unlisted := len(groups) - len(rows):
        text += f"... and {_counted(unlisted, 'more size')}\n"
    text += f"Unreachable: {count} blocks, {total} bytes\n"
    notes = []
    if leaks.held_by_scratch:
        notes.append(
            f"left out is what only a red zone or a vector register points to "
            f"({leaks.held_by_scratch} more), though such pointers are often stale."
        )
    if leaks.unjudged:
        notes.append(
            f"left out is what malloc may be moving ({leaks.unjudged} more). "
            "Let the program run on, and ask again."
        )
    if survey.verdict().damage:
        notes.append("the heap is corrupt, so this may be wrong. See 'monitor heap verify'.")
    if survey.memory.gap:
        notes.append(f"blocks may be listed wrongly, because data is missing: {survey.memory.gap}")
    keys = ("size", "blocks", "bytes", "samples")
    listed = [dict(zip(keys, group, strict=True)) for group in groups]
    return _report(text, notes, blocks=count, bytes=total, groups=listed)


def _block(context: Context, argument: str) -> Report:
    address = _parse_address(argument, context.process.arch.word_size)
    survey = _survey(context)
    state, block, size, where = look_up(survey, address)
    if block is None:
        text = f"{address:#x} is in no block: {where}\n"
    else:
        offset = address - block
        place = f"{_counted(offset, 'byte')} into" if offset > 0 else "the start of"
        place = "in the header of" if offset < 0 else place
        text = f"{address:#x} is {place} block {block:#x} of {size} bytes, which is {state}"
        text += f" ({where})\n"
    notes = []
    if state is not State.NONE and survey.activity.inside:
        notes.append("a thread is inside malloc, and may be changing this.")
    return _report(
        text, notes, address=_hex(address), block=_hex(block), size=size, state=state, where=where
    )


def _parse_address(text: str, word_size: int) -> int:
    if not text:
        raise CommandError("'monitor heap block' needs an address, in hex.")
    try:
        address = 0 if text == "(nil)" else int(text, 16)  # as gdb's %p prints a null pointer
    except ValueError:
        raise CommandError(
            f"'{text}' is not an address in hex. For an expression, let gdb work it out: "
            'eval "monitor heap block %p", EXPRESSION'
        ) from None
    if not 0 <= address < 1 << 8 * word_size:
        raise CommandError(f"'{text}' is not a {8 * word_size}-bit address.")
    return address


COMMANDS = (
    Command("heap verify", "", "Check glibc's heap for overruns and broken free lists", _verify),
    Command("heap leaks", "", "List the blocks in use that no pointer leads to", _leaks),
    Command("heap block", "ADDRESS", "Say which block holds an address, and if it is free", _block),
)
