#!/usr/bin/env python3
"""Draws what `optimize()` and `tune()` gain over a plain capture, from the benchmarks' CSV, as an SVG."""

import argparse
import csv
import math
import statistics
import sys
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

COLUMNS = ["workload", "variant", "median_us"]
# It has both variants, but its times are the host's, and no replay's.
HOST_TIME = "launch-wide"
DESCRIPTIONS = {
    "chain": "1,000 small dependent kernels",
    "wide": "64 independent chains of 4",
    "adam-small": "Adam on 148 small tensors",
    "adam-large": "Adam on 148 large tensors",
    "multigrid": "a V-cycle from 256² to 4²",
    "decode": "a token of a 135M model",
    "decode-fused": "a 135M model, projections fused",
    "large": "100 large dependent kernels",
    "solver": "CG, with its loop moved to the device",
    "styles: chain": "chains of others' kernels",
    "styles: fills": "sums, with fills between",
    "styles: forks": "forks of 4 to 32 branches",
    "styles: mixed": "unlike kernels, several chains",
    "styles: three": "graphs of three nodes",
}

# A page's theme is not known to an image, so these are mid-tones that read on white and on black.
INK, BAR, TUNED_BAR, STYLES_BAR = "#747c87", "#2f81f7", "#db6d28", "#3fb950"
WIDTH, LEFT, RIGHT, TOP, ROW, BAR_HEIGHT = 900, 250, 250, 100, 42, 22


class Gain(NamedTuple):
    workload: str
    ratio: float
    detail: str
    colour: str
    tuned: float | None = None

    @property
    def most(self) -> float:
        return max(self.ratio, self.tuned or 0)


def summarize(pairs: dict[str, tuple[float, float]], tuned: dict[str, float]) -> list[Gain]:
    """A bar for each of our workloads, best first, and then one for each shape of `styles`."""
    own: list[Gain] = []
    shapes: dict[str, list[float]] = {}
    for workload, (plain, optimized) in pairs.items():
        if workload.startswith("styles/"):
            shapes.setdefault(workload.split("/")[1], []).append(plain / optimized)
        elif workload in tuned:
            detail = f"{plain:,.0f} → {tuned[workload]:,.1f} µs; {plain / optimized:.2f}× optimized"
            own.append(Gain(workload, plain / optimized, detail, BAR, plain / tuned[workload]))
        else:
            own.append(Gain(workload, plain / optimized, f"{plain:,.0f} → {optimized:,.0f} µs", BAR))
    styles: list[Gain] = []
    for shape, ratios in shapes.items():
        detail = f"geometric mean of {len(ratios)} rows, from {min(ratios):.2f}× to {max(ratios):.2f}×"
        styles.append(Gain(f"styles: {shape}", statistics.geometric_mean(ratios), detail, STYLES_BAR))
    return [gain for group in (own, styles) for gain in sorted(group, key=lambda gain: -gain.most)]


def read_gains(path: Path) -> list[Gain]:
    """The gains of the workloads that have both a `graph` and an `optimized` time, tuned or not."""
    times: dict[tuple[str, str], float] = {}
    with path.open(newline="", encoding="utf-8") as file:
        rows = csv.reader(file)
        if next(rows, None) != COLUMNS:
            raise ValueError(f"the first line must be {','.join(COLUMNS)}")
        for row in filter(None, rows):
            try:
                workload, variant, median = row
                micros = float(median)
            except ValueError:
                micros = math.nan
            if not 0 < micros < math.inf:
                raise ValueError(f"line {rows.line_num} is not two names and a time above 0")
            if (workload, variant) in times:
                raise ValueError(f"line {rows.line_num} repeats {workload},{variant}")
            times[workload, variant] = micros
    pairs = {
        workload: (times[workload, "graph"], micros)
        for (workload, variant), micros in times.items()
        if variant == "optimized" and (workload, "graph") in times and workload != HOST_TIME
    }
    if not pairs:
        raise ValueError("no workload has both a `graph` and an `optimized` time")
    return summarize(pairs, {key[0]: micros for key, micros in times.items() if key[1] == "tuned"})


def text(x: float, y: float, words: str, size: int, anchor: str = "start", bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} font-size="{size}"{weight}>{escape(words)}</text>'


def bar(middle: float, length: float, colour: str) -> str:
    return (
        f'<rect x="{LEFT}" y="{middle - BAR_HEIGHT / 2}" width="{length:.1f}"'
        f' height="{BAR_HEIGHT}" rx="2" fill="{colour}"/>'
    )


def draw(gains: list[Gain], device: str) -> str:
    # The gains span two orders of magnitude, so the scale is logarithmic, from 0.8× up.
    scale = (WIDTH - LEFT - RIGHT) / math.log(max(2, *(gain.most for gain in gains)) / 0.8)

    def length(ratio: float) -> float:
        return max(1, scale * math.log(ratio / 0.8))

    bottom, even = TOP + ROW * len(gains), LEFT + length(1)
    title = "How much faster optimize() and tune() replay than a plain capture"
    summary = ", ".join(f"{gain.workload} {gain.tuned or gain.ratio:.2f}×" for gain in gains)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 8}"'
        f' viewBox="0 0 {WIDTH} {bottom + 8}" role="img" fill="{INK}"'
        ' font-family="Helvetica, Arial, sans-serif">',
        f"<title>{title}</title><desc>{escape(summary)}</desc>",
        text(8, 22, title, 18, bold=True),
        text(8, 43, f"Median time a replay, on {device}", 13),
        text(8, 61, "Blue and green: optimize(). Orange: what tune() adds. The scale is logarithmic.", 13),
        text(even, TOP - 12, "plain capture, 1×", 12, "middle"),
    ]
    for index, gain in enumerate(gains):
        middle, final = TOP + ROW * (index + 0.5), gain.tuned or gain.ratio
        # Past the line at 1×, also where the bar is shorter.
        end = LEFT + length(max(final, 1)) + 8
        parts += [
            text(LEFT - 12, middle - 2, gain.workload, 14, "end", bold=True),
            text(LEFT - 12, middle + 13, DESCRIPTIONS.get(gain.workload, ""), 12, "end"),
            *([bar(middle, length(final), TUNED_BAR)] if final > gain.ratio else []),
            bar(middle, length(min(final, gain.ratio)), gain.colour),
            text(end, middle + 5, f"{final:.2f}×", 15, bold=True),
            text(end + 56, middle + 5, gain.detail, 12),
        ]
    parts += [
        f'<path d="M{even:.1f} {TOP - 6}V{bottom}" stroke="{INK}" stroke-width="1.5"'
        ' stroke-dasharray="4 3"/>',
        "</svg>\n",
    ]
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="what `cargo xtask bench --csv` wrote")
    parser.add_argument("svg", type=Path, help="the file to write")
    parser.add_argument("--device", required=True, help="the GPU that the CSV is from")
    options = parser.parse_args()
    try:
        gains = read_gains(options.csv)
        options.svg.write_text(draw(gains, options.device), encoding="utf-8")
    except OSError as error:
        sys.exit(f"error: {error}")
    except (ValueError, csv.Error) as error:
        sys.exit(f"error: {options.csv}: {error}")


if __name__ == "__main__":
    main()
