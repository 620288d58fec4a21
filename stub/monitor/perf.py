"""`monitor perf`."""

from textwrap import indent

from stub.monitor.command import Command, CommandError, Context, Report, records, render
from stub.targets.api.abilities import Counting
from stub.targets.api.target import refuse

_USUAL = "task-clock minor-faults major-faults context-switches cycles instructions"
_HEADINGS = ("Event", "Total", "Last", "Source")


def _counting(context: Context) -> Counting:
    return context.process.counting or refuse(context.target, "count events")


def _start(context: Context, arguments: str) -> Report:
    words = arguments.lower().replace(",", " ").replace("_", "-").split()
    events = [word for word in words if word != "-e"]
    _counting(context).count_events(list(dict.fromkeys(events)) or _USUAL.split())
    counts = _counting(context).event_counts()
    by_source: dict[str, list[str]] = {}
    for count in counts:
        by_source.setdefault(count.source, []).append(count.event)
    text = "".join(f"{', '.join(names)}: {source}\n" for source, names in by_source.items())
    text = "Counting from now on, with these sources:\n" + indent(text, "  ")
    return Report(text, {"events": records(_HEADINGS, counts)})


def _show(context: Context, _: str) -> Report:
    counts = _counting(context).event_counts()
    if not counts:
        raise CommandError("Nothing is being counted. Begin with 'monitor perf start EVENT...'.")
    text = render(_HEADINGS, counts) + "Last: between the last two stops."
    if any(count.event.endswith("-clock") for count in counts):
        text += " Clocks count nanoseconds."
    return Report(text + "\n", {"events": records(_HEADINGS, counts)})


def _stop(context: Context, _: str) -> Report:
    report = _show(context, "")
    _counting(context).count_events(())
    return report


COMMANDS = (
    Command("perf start", "[EVENT...]", f"Count perf events from 0. Default: {_USUAL}", _start),
    Command("perf", "", "Show the counts: in all, and between the last two stops", _show),
    Command("perf stop", "", "Show the counts, and stop counting", _stop),
)
