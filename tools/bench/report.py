"""The benchmark's table and chart."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from tools.bench.rows import CHART, Row

# For each measurement, its figures in each round.
Rounds = dict[str, list[dict[str, float]]]


@dataclass(frozen=True)
class Result:
    """Each number is the median over the rounds. So is the ratio, which is taken in each."""

    row: Row
    ours: float
    ours_p99: float | None
    peer: float | None
    peer_p99: float | None
    ratio: float | None

    @property
    def met(self) -> bool:
        return self.row.limit is None or (self.ratio or self.ours) <= self.row.limit


def summarise(row: Row, rounds: Rounds) -> Result:
    def series(measurement: str, figure: str) -> list[float]:
        return [figures[figure] for figures in rounds.get(measurement, []) if figure in figures]

    def median(numbers: list[float]) -> float | None:
        return statistics.median(numbers) if numbers else None

    ours, peer = series(row.ours, row.figure), series(row.peer, row.peer_figure or row.figure)
    tail = "p99" if row.figure == "p50" else ""
    return Result(
        row,
        statistics.median(ours),
        median(series(row.ours, tail)),
        median(peer),
        median(series(row.peer, tail)),
        median([a / b for a, b in zip(ours, peer, strict=False)]),
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _figure(value: float | None, p99: float | None, unit: str) -> str:
    if value is None:
        return ""
    return f"{_number(value)} {unit}" + (f" ({_number(p99)})" if p99 is not None else "")


def _ratio(ratio: float) -> str:
    return f"{_number(1 / ratio)}x less" if ratio < 1 else f"{_number(ratio)}x"


def table(results: list[Result]) -> str:
    """In Markdown."""
    lines = [["Workload", "Daglane (p99)", "Beside", "Its figure (p99)", "Ratio", "Target"]]
    for result in results:
        row = result.row
        target = ""
        if row.limit is not None:
            goal = _ratio(row.limit) if row.peer else _figure(row.limit, None, row.unit)
            target = f"{goal}: {'met' if result.met else 'MISSED'}"
        ours = _figure(result.ours, result.ours_p99, row.unit)
        peer = _figure(result.peer, result.peer_p99, row.unit)
        lines.append(
            [
                row.label,
                ours,
                row.peer_label,
                peer,
                _ratio(result.ratio) if result.ratio else "",
                target,
            ]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def chart(results: list[Result], path: Path) -> None:
    """Draws the rows that CHART names, if any of them were measured."""
    import matplotlib

    matplotlib.use("agg")
    import matplotlib.pyplot as plt

    by_name = {(each.row.label, each.row.peer_label): each for each in results}
    shown = {title: by_name[name] for title, name in CHART.items() if name in by_name}
    if not shown:
        return
    figure, axes = plt.subplots(figsize=(8, 1.2 + 0.5 * len(shown)), layout="constrained")
    ours = [(each.ours, "") for each in shown.values()]
    peers = [(each.peer or 0, f" ({each.row.peer_label})") for each in shown.values()]
    for name, series, offset, colour in (
        ("Daglane", ours, -0.2, "#0b6e99"),
        ("The peer", peers, 0.2, "#b0b0b0"),
    ):
        places = [index + offset for index in range(len(shown))]
        bars = axes.barh(places, [time for time, _ in series], 0.38, label=name, color=colour)
        axes.bar_label(bars, [_number(time) + who for time, who in series], padding=3, fontsize=8)
    axes.set_yticks(range(len(shown)), list(shown))
    axes.set(xscale="log", xlabel="µs for one execution, call or request (log scale)")
    axes.margins(x=0.2)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
