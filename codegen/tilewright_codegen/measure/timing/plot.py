"""Draws a benchmark: the peer's time over ours, one bar for each problem."""

import io
import shlex
from collections.abc import Sequence
from pathlib import Path

from tilewright import ArgumentError

from ...outputs import check_output, write_output
from .benchmark import Result, summary

#: What marks a file of each format as one of these plots: matplotlib's name, with our label or our width.
FORMATS = {
    "svg": rb"<\?xml.{,2000}Matplotlib.* over our",
    "png": rb"\x89PNG.{12}\x00\x00\x03\x84.{,100}Matplotlib",
    "pdf": rb"%PDF-1.4\n%\xac\xdc \xab\xba.{,2000}/MediaBox \[ 0 0 648 ",
}


def check_plot_path(path: Path) -> None:
    """Called before anything is measured."""
    if _format(path) not in FORMATS:
        raise ArgumentError(f"a plot's name ends in .svg, .png or .pdf, not {path.name!r}")
    check_output(path, "a plot that `tilewright bench` drew", FORMATS[_format(path)])


def _format(path: Path) -> str:
    return path.suffix.lower().lstrip(".")


def plot(results: Sequence[Result], path: Path) -> None:
    """Where no problem has a peer, the bars are the floor over our time."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    mean = summary(results)["mean_ratio"]
    values = [(each.ratio if mean else each.time_us and (each.floor_us or 0) / each.time_us) or 0 for each in results]
    words = [shlex.split(each.problem) for each in results]
    shared = [word for word in words[0] if all(word in others for others in words)] if len(words) > 1 else []
    peers = ", ".join(sorted({each.peer for each in results if each.peer}))
    device = next((each.device for each in results if each.device), "")

    with rc_context({"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "tilewright", "font.size": 9}):
        figure = Figure(figsize=(9, 1.3 + 0.22 * len(results)), layout="constrained")
        axes = figure.subplots()
        bars = axes.barh(range(len(values)), values, color=["#2a7ab0" if value >= 1 else "#d08a3c" for value in values])
        axes.bar_label(bars, [f"{value:.2f}" if value else "no figure" for value in values], padding=3)
        axes.set_yticks(range(len(words)), [" ".join(word for word in each if word not in shared) for each in words])
        axes.set_ylim(len(values) - 0.4, -0.6)
        axes.set_xlim(0, 1.1 * max(1, *values))
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlabel(f"Time of {peers} over ours; geometric mean {mean:.2f}" if mean else "The floor over our time")
        figure.suptitle(f"{' '.join(shared)} on {device}".strip())
        figure.savefig(picture := io.BytesIO(), format=_format(path), dpi=100)
    write_output(path, picture.getvalue())
