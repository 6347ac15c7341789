"""The page of `d2necks compare`."""

from itertools import cycle

from d2necks.evaluation.comparison import BASELINE, Comparison, Task
from d2necks.evaluation.pages.charts import COLOURS, GREY, address, chart
from d2necks.evaluation.pages.rendering import render
from d2necks.evaluation.tables import tables


def _looks(comparison: Comparison) -> dict[str, dict[str, str]]:
    """Shapes as well as colours tell the necks apart."""
    looks = zip(comparison.others, cycle(COLOURS), cycle("sD^vPX<>p"))
    return {BASELINE: {"color": GREY, "marker": "o"}} | {
        name: {"color": colour, "marker": marker} for name, colour, marker in looks
    }


def _against_latency(comparison: Comparison, task: Task) -> str:
    with chart("Latency for one image (ms)", task.title, 3.6) as axes:
        for name, look in _looks(comparison).items():
            neck = comparison.necks[name]
            (median, low, high), scores, mean = neck.latency, neck.scores[task.ap], neck.mean(task.ap)
            axes.plot([low, high], [mean, mean], color=look["color"], linewidth=1, alpha=0.5)
            axes.plot([median] * len(scores), scores, ".-", color=look["color"], linewidth=0.6, alpha=0.5)
            axes.plot(median, mean, look["marker"], color=look["color"], markersize=8, label=name)
        axes.margins(0.12)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0.1)
        return address(axes)


def _differences(comparison: Comparison, task: Task) -> str:
    looks, baseline = _looks(comparison), comparison.necks[BASELINE].scores[task.ap]
    with chart(f"{task.title}, less that of {BASELINE}", "", 3.6) as axes:
        axes.axvline(0, color=GREY, linewidth=1)
        for row, name in enumerate(comparison.others):
            mean, low, high = comparison.difference(name, task.ap)
            colour, scores = looks[name]["color"], comparison.necks[name].scores[task.ap]
            if low is not None and high is not None:
                axes.plot(
                    [low, high], [row, row], color=colour, linewidth=9, alpha=0.2, solid_capstyle="butt"
                )
            each = [score - base for score, base in zip(scores, baseline, strict=True)]
            axes.plot(each, [row] * len(each), ".", color=colour, alpha=0.6)
            axes.plot(mean, row, looks[name]["marker"], color=colour, markersize=8)
        axes.set_yticks(range(len(comparison.others)), comparison.others)
        axes.set_ylim(len(comparison.others) - 0.4, -0.6)
        return address(axes)


def comparison_page(comparison: Comparison) -> bytes:
    sections = [
        {
            "task": task,
            "verdicts": comparison.verdicts(task),
            "tables": tables(comparison, task),
            "against_latency": _against_latency(comparison, task),
            "differences": _differences(comparison, task),
        }
        for task in comparison.tasks
    ]
    return render("comparison.html", comparison=comparison, sections=sections)
