"""Rates and delays as grouped bars, in SVG."""

from collections.abc import Mapping, Sequence
from xml.sax.saxutils import escape

from bench.results import (
    CONNECT,
    DEBEZIUM_LATENCY,
    DEBEZIUM_RATE,
    JAVA,
    JAVA_TWO,
    MYSQL_ALONE,
    OURS,
    REDIS_ALONE,
    Outcome,
)

_COLOURS = {OURS: "#1565c0", JAVA: "#e08a1e", JAVA_TWO: "#e08a1e", CONNECT: "#a8552b"}
_COLOURS |= {REDIS_ALONE: "#9aa3ab", MYSQL_ALONE: "#9aa3ab"}
_COLOURS |= {DEBEZIUM_RATE: "#a8552b", DEBEZIUM_LATENCY: "#a8552b"}
_FORMATS = {"per_second": "{:,.0f}", "p50_ms": "{:.2f}"}
_WIDTH, _MARGIN, _BARS_LEFT, _LONGEST_BAR = 860, 16, 240, 400
_BAR, _BAR_STEP, _GROUP_GAP, _HEADING = 14, 17, 12, 40


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def _bar(y: int, contender: str, rate: float, highest: float, figure: str) -> list[str]:
    length = _LONGEST_BAR * rate / highest
    weight = 'font-weight="bold"' if contender == OURS else ""
    return [
        f'<rect x="{_BARS_LEFT}" y="{y}" width="{length:.1f}" height="{_BAR}" fill="{_COLOURS[contender]}"/>',
        _text(_BARS_LEFT + length + 6, y + _BAR - 3, f"{_FORMATS[figure].format(rate)} {contender}", weight),
    ]


def draw(panels: Mapping[str, tuple[str, Sequence[Outcome]]]) -> str:
    """Each panel has a heading, the name of its figure, and a scale of its own."""
    shapes, y = [], 0
    for heading, (figure, outcomes) in panels.items():
        if not outcomes:
            continue
        groups = {
            one.title: {name: one.median(name, figure) for name in _COLOURS if name in one.runs} for one in outcomes
        }
        highest = max(rate for rates in groups.values() for rate in rates.values())
        y += _HEADING
        shapes.append(_text(_MARGIN, y - 14, heading, 'font-size="15" font-weight="bold"'))
        for title, rates in groups.items():
            shapes.append(_text(_MARGIN, y + _BAR - 3, title))
            for contender, rate in rates.items():
                shapes += _bar(y, contender, rate, highest, figure)
                y += _BAR_STEP
            y += _GROUP_GAP
    size = f'width="{_WIDTH}" height="{y}"'
    font = 'font-family="DejaVu Sans, Helvetica, Arial, sans-serif" font-size="12" fill="#222"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {y}" {font}>'
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *shapes, "</svg>", ""])
