"""The comparison as an SVG: each target's CPU per request, and its share of Portkey's."""

from html import escape

from loadtests.compare.workloads import WORKLOADS

_NAMES = {
    "nginx": "nginx",
    "bare": "A bare relay",
    "dharma": "Dharma Gateway",
    "portkey": "Portkey",
}
_WIDTH, _LEFT, _BAR_SPAN, _LINE = 720, 140, 420, 22


def draw(rows):
    shapes, y = [_text(16, 28, "CPU per request, against a simulator (shorter is better)", 15)], 40
    for name, workload in WORKLOADS.items():
        bars = [row for row in rows if row.workload == name and row.target in _NAMES]
        if workload.connections == 1 or not bars or not all(r.cpu_ratio_to_portkey for r in bars):
            continue
        y += _LINE
        shapes.append(_text(16, y, workload.title, weight=600))
        longest = max(row.cpu_us for row in bars)
        for row in bars:
            y += _LINE
            width = row.cpu_us / longest * _BAR_SPAN
            colour = "#4f55d6" if row.target == "dharma" else "#b4b7c0"
            figures = f"{row.cpu_us:,.0f} µs ({row.cpu_ratio_to_portkey:.2f})"
            shapes += [
                _text(16, y, _NAMES[row.target]),
                f'<rect x="{_LEFT}" y="{y - 12}" width="{width:.1f}" height="15" fill="{colour}"/>',
                _text(round(_LEFT + width + 8), y, figures),
            ]
        y += 10
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + 10}" '
        'font-family="system-ui, sans-serif" fill="#1d1f24">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _text(x, y, words, size=13, weight=400):
    return f'<text x="{x}" y="{y}" font-size="{size}" font-weight="{weight}">{escape(words)}</text>'
