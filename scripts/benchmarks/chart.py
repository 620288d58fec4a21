"""Draw ratios as a bar chart on a logarithmic scale, in SVG."""

import math
from html import escape

from .table import number

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 860, 340, 770, 68, 36
PITCH, BAR = 28, 18
# The chart brings its own background, so it is readable even where the page's scheme differs.
STYLE = """
text { font: 14px system-ui, sans-serif; fill: #1f2328 }
.title, .ratio { font-weight: 600 } .title { font-size: 17px } .note { font-size: 12px }
.card { fill: #ffffff; stroke: #d1d9e0 } .grid { stroke: #d1d9e0 } .par { stroke: #59636e }
.faster { fill: #0969da } .slower { fill: #bc4c00 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .card { fill: #0d1117; stroke: #3d444d }
  .grid { stroke: #3d444d } .par { stroke: #9198a1 }
  .faster { fill: #4493f8 } .slower { fill: #db6d28 }
}
"""


def draw(ratios: dict[str, float], note: str) -> str:
    """Each bar starts at 1x, so that a loss points to the left."""
    lowest = math.floor(math.log10(min(1, *ratios.values())))
    highest = math.ceil(math.log10(max(10, *ratios.values())))
    floor = TOP + PITCH * len(ratios)

    def x(ratio: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (math.log10(ratio) - lowest) / (highest - lowest), 1)

    parts = [
        f'<rect class="card" x="0.5" y="0.5" width="{WIDTH - 1}" height="{floor + BOTTOM - 1}"'
        ' rx="6"/>',
        _text(16, 28, "Speed, as a multiple of gdbserver's (log scale)", "title"),
        _text(16, 48, note, "note"),
    ]
    for power in range(lowest, highest + 1):
        at, kind = x(10**power), "grid" if power else "par"
        parts.append(f'<path class="{kind}" d="M{at} {TOP - 4}V{floor}"/>')
        parts.append(_text(at, floor + 18, f"{number(10**power)}x", "note", "middle"))
    for index, (label, ratio) in enumerate(ratios.items()):
        top, (start, end) = TOP + PITCH * index, sorted((x(1), x(ratio)))
        parts += [
            _text(LEFT - 10, top + 14, label, "label", "end"),
            f'<rect class="{"faster" if ratio >= 1 else "slower"}" x="{start}" y="{top}"'
            f' width="{end - start:.1f}" height="{BAR}"/>',
            _text(end + 6, top + 14, f"{number(ratio)}x", "ratio"),
        ]
    size = f'width="{WIDTH}" viewBox="0 0 {WIDTH} {floor + BOTTOM}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">'
    return "\n".join([opening, f"<style>{STYLE}</style>", *parts, "</svg>\n"])


def _text(x: float, y: float, words: str, kind: str, anchor: str = "start") -> str:
    return f'<text class="{kind}" x="{x:g}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
