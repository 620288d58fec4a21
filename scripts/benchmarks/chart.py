"""Draw the results in SVG: the real services first, and then the ratios to gdbserver."""

import math
from html import escape

from .results import Result
from .table import number

WIDTH, MARGIN = 860, 16
GRID_LEFT, THIN, THIN_PITCH, CELL_PITCH = 110, 11, 14, 54
LEFT, RIGHT, PITCH, BAR = 280, 745, 23, 15
SERIES = {"faster": "trapline", "user": "trapline as a user, without perf", "theirs": "gdbserver"}
# The chart brings its own background, so it is readable even where the page's scheme differs.
STYLE = """
text { font: 14px system-ui, sans-serif; fill: #1f2328 }
.title, .ratio { font-weight: 600 } .title { font-size: 17px } .note { font-size: 12px }
.card { fill: #ffffff; stroke: #d1d9e0 } .grid { stroke: #d1d9e0 } .par { stroke: #59636e }
.faster { fill: #0969da } .slower { fill: #bc4c00 }
.user { fill: #80ccff } .theirs { fill: #818b98 } .track { fill: #eff2f5 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .card { fill: #0d1117; stroke: #3d444d }
  .grid { stroke: #3d444d } .par { stroke: #9198a1 }
  .faster { fill: #4493f8 } .slower { fill: #db6d28 }
  .user { fill: #a5d6ff } .track { fill: #212830 }
}
"""


def draw(results: dict[str, Result]) -> str:
    services = [result for result in results.values() if result.cell]
    parts, floor = [], 0
    for section, content in ((_services, services), (_ratios, ratios_to_show(results))):
        if content:
            drawn, floor = section(content, floor + 30)
            parts += drawn
    for note in dict.fromkeys(result.note for result in results.values()):
        floor += 18
        parts.append(_text(MARGIN, floor, note, "note"))
    height = floor + MARGIN
    card = f'<rect class="card" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6"/>'
    size = f'width="{WIDTH}" viewBox="0 0 {WIDTH} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">'
    return "\n".join([opening, f"<style>{STYLE}</style>", card, *parts, "</svg>\n"])


def ratios_to_show(results: dict[str, Result]) -> dict[str, float]:
    """Return the headlines, and every loss to gdbserver whether it is a headline or not."""
    ratios = {
        result.headline or name: result.speed
        for name, result in results.items()
        if result.headline or (result.against == "gdbserver" and result.speed < 1)
    }
    return dict(sorted(ratios.items(), key=lambda bar: -bar[1]))


def _services(results: list[Result], top: int) -> tuple[list[str], int]:
    """A line for each service, and a column for each kind of point."""
    lines = list(dict.fromkeys(result.cell.service for result in results))
    columns = list(dict.fromkeys(result.cell.points for result in results))
    pitch = (WIDTH - MARGIN - GRID_LEFT) // max(len(columns), 5)
    title = "Real services under load: the fraction of their undebugged speed that is left"
    parts = [_text(MARGIN, top, title, "title"), *_legend(top + 22)]
    top += 58
    for index, column in enumerate(columns):
        parts.append(_text(GRID_LEFT + pitch * index, top - 8, column, "note ratio"))
    for index, line in enumerate(lines):
        parts.append(_text(MARGIN, top + CELL_PITCH * index + 24, line, "label"))
    for result in results:
        x = GRID_LEFT + pitch * columns.index(result.cell.points)
        y = top + CELL_PITCH * lines.index(result.cell.service)
        if result.cell.user:
            parts += _fraction(x, y + THIN_PITCH, pitch, result.speed, "user")
        else:
            parts += _fraction(x, y, pitch, result.speed, "faster")
            parts += _fraction(x, y + 2 * THIN_PITCH, pitch, result.beside, "theirs")
    return parts, top + CELL_PITCH * len(lines)


def _legend(y: int) -> list[str]:
    parts, x = [], MARGIN
    for kind, words in SERIES.items():
        parts += [_bar(x, y - 10, THIN, THIN, kind), _text(x + 16, y, words, "note")]
        x += 40 + 6 * len(words)
    return parts


def _fraction(x: int, y: int, room: int, fraction: float | None, kind: str) -> list[str]:
    if fraction is None:
        return [_text(x, y + 10, "unable", "note")]
    full = room - 50
    return [
        _bar(x, y, full, THIN, "track"),
        _bar(x, y, max(1, full * min(fraction, 1)), THIN, kind),
        _text(x + full + 4, y + 10, f"{fraction:.{3 if fraction < 0.01 else 2}f}", "note"),
    ]


def _ratios(ratios: dict[str, float], top: int) -> tuple[list[str], int]:
    """Each bar starts at 1x, so that a loss points to the left."""
    lowest = math.floor(math.log10(min(1, *ratios.values())))
    highest = math.ceil(math.log10(max(10, *ratios.values())))
    title = "Small test programs: speed as a multiple of gdbserver's (log scale)"
    parts = [_text(MARGIN, top, title, "title")]
    top += 20
    floor = top + PITCH * len(ratios)

    def x(ratio: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (math.log10(ratio) - lowest) / (highest - lowest), 1)

    for power in range(lowest, highest + 1):
        at, kind = x(10**power), "grid" if power else "par"
        parts.append(f'<path class="{kind}" d="M{at} {top - 4}V{floor}"/>')
        parts.append(_text(at, floor + 16, _power_of_ten(power), "note", "middle"))
    for index, (label, ratio) in enumerate(ratios.items()):
        y, (start, end) = top + PITCH * index, sorted((x(1), x(ratio)))
        parts += [
            _text(LEFT - 10, y + 12, label, "label", "end"),
            _bar(start, y, end - start, BAR, "faster" if ratio >= 1 else "slower"),
            _text(end + 6, y + 12, f"{number(ratio)}x", "ratio"),
        ]
    return parts, floor + 26


def _power_of_ten(power: int) -> str:
    thousands = min(abs(power) // 3, 2)
    size = f"{10 ** (abs(power) - 3 * thousands)}{('', 'k', 'M')[thousands]}"
    return f"1/{size}" if power < 0 else size


def _bar(x: float, y: float, width: float, height: float, kind: str) -> str:
    return f'<rect class="{kind}" x="{x:g}" y="{y}" width="{width:.1f}" height="{height}"/>'


def _text(x: float, y: float, words: str, kind: str, anchor: str = "start") -> str:
    return f'<text class="{kind}" x="{x:g}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
