"""Draws the first calls of a trace, and the work on its streams meanwhile, for docs/debugging.md.

Usage: draw_trace.py TRACE.json >docs/trace.svg
"""

import html
import json
import sys
from pathlib import Path

FIRST_CALL, LAST_CALL = 4, 8
WIDTH, LABELS, ROW = 1000, 230, 24
COLOURS = {"call": "#f2c46d", "gpu": "#8fbce6"}

events = json.loads(Path(sys.argv[1]).read_text())["traceEvents"]
names = {(e["name"], e["pid"], e["tid"]): e["args"].get("name") for e in events if e["ph"] == "M"}
tracks = sorted({(e["pid"], e["tid"]) for e in events})
ends = {
    (e["pid"], e["id2"]["local"]): e["ts"] for e in events if e["ph"] == "e" and e["cat"] == "call"
}
calls = [e for e in events if e["ph"] == "b" and e["cat"] == "call"]
for call in calls:
    call["dur"] = ends[call["pid"], call["id2"]["local"]] - call["ts"]
starts = sorted(call["ts"] for call in calls if call["pid"] == tracks[0][0])
begin, end = (int(starts[call]) - 100 for call in (FIRST_CALL, LAST_CALL))


def place(time: int) -> float:
    return LABELS + (WIDTH - LABELS) * min(max((time - begin) / (end - begin), 0.0), 1.0)


def text(x: float, y: int, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y + 15}">{html.escape(words)}</text>'


height = ROW * (len(tracks) + 1)
print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" ', end="")
print('font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>')
for row, (process, thread) in enumerate(tracks):
    top = row * ROW
    rank = names.get(("process_name", process, thread))
    print(
        text(4, top, f"{rank}: calls" if rank else "\u2003" + names["thread_name", process, thread])
    )
    for span in [*calls, *(e for e in events if e.get("cat") == "gpu")]:
        left, right = place(span["ts"]), place(span["ts"] + span["dur"])
        if span["tid"] != thread or left == right:
            continue
        box = f'x="{left:.1f}" y="{top + 2}" width="{right - left:.1f}" height="{ROW - 4}"'
        print(f'<rect {box} fill="{COLOURS[span["cat"]]}" stroke="#456" stroke-width="0.4"/>')
        if right - left > 7 * len(name := span["name"].split()[0]):
            print(text(left + 3, top, name))
print(text(LABELS, height - ROW, f"The picture spans {(end - begin) / 1000:.1f} ms.") + "</svg>")
