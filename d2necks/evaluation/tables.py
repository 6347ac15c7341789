"""A comparison's tables, as plain text, Markdown and LaTeX. Whatever a name holds, it stays text."""

import re
import unicodedata
from typing import NamedTuple

from d2necks.evaluation.comparison import BASELINE, Comparison, Task, signed
from d2necks.evaluation.cost import SIZE
from d2necks.output import printable


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def _difference(comparison: Comparison, neck: str, metric: str) -> str:
    if neck == BASELINE:
        return ""
    mean, low, high = comparison.difference(neck, metric)
    return signed(mean) + ("" if low is None or high is None else f" [{signed(low)}, {signed(high)}]")


def _versus(comparison: Comparison) -> str:
    return f"vs {BASELINE}" + (" [95%]" if len(comparison.seeds) > 1 else "")


def _overall(comparison: Comparison, task: Task) -> Table:
    header = ["Neck", "AP", _versus(comparison), "AP50", "AP75", "Parameters (M)", "GMACs", "Latency (ms)"]
    rows = [
        [
            name,
            f"{neck.mean(task.ap):.1f}",
            _difference(comparison, name, task.ap),
            *(f"{neck.mean(task.ap + iou):.1f}" for iou in ("50", "75")),
            f"{neck.cost.parameters['total'] / 1e6:.2f}",
            f"{neck.cost.gmacs['total']:.1f}",
            f"{neck.latency.median:.1f}",
        ]
        for name, neck in comparison.necks.items()
    ]
    count = len(comparison.seeds)
    over = f"the mean of {count} seeds" if count > 1 else "of one seed"
    title = f"{task.title}, {over}, and the whole model's cost. GMACs are at {SIZE[1]}x{SIZE[0]}"
    return Table(title[0].upper() + title[1:], header, rows)


def _by_size(comparison: Comparison, task: Task) -> Table:
    header, rows = ["Neck"], [[name] for name in comparison.necks]
    for size in ("small", "medium", "large"):
        if (metric := f"{task.ap}_{size}") in comparison.necks[BASELINE].scores:
            header += [size.capitalize(), _versus(comparison)]
            for row, (name, neck) in zip(rows, comparison.necks.items(), strict=True):
                row += [f"{neck.mean(metric):.1f}", _difference(comparison, name, metric)]
    return Table(f"{task.title[0].upper()}{task.title[1:]} by object size", header, rows)


def tables(comparison: Comparison, task: Task) -> list[Table]:
    return [_overall(comparison, task), _by_size(comparison, task)]


def _aligned(rows: list[list[str]]) -> list[list[str]]:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    return [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows]


def as_text(comparison: Comparison) -> str:
    blocks = []
    for task in comparison.tasks:
        for table in tables(comparison, task):
            blocks.append([table.title, *map("  ".join, _aligned([table.header, *table.rows]))])
        blocks.append(comparison.verdicts(task))
    return printable("\n\n".join("\n".join(block) for block in [*blocks, [comparison.caveat]]))


def visible(text: str) -> str:
    """Control characters, and the bytes of a file name that are not UTF-8, are written as their escapes."""
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in text
    )


def markdown_text(text: str) -> str:
    """A bracket alone makes no link, so an interval stays readable in the source."""
    escaped = re.sub(r"[\\`*_]|\](?=[(\[])", r"\\\g<0>", visible(text))
    return re.sub(r"[&<>|$~]", lambda match: f"&#{ord(match[0])};", escaped)


def as_markdown(comparison: Comparison) -> str:
    blocks = [["# Comparison of necks"]]
    for task in comparison.tasks:
        blocks.append([f"- {markdown_text(line)}" for line in comparison.verdicts(task)])
        for table in tables(comparison, task):
            header, *rows = _aligned([list(map(markdown_text, row)) for row in (table.header, *table.rows)])
            rule = ["-" * len(header[0]), *(":".rjust(len(cell), "-") for cell in header[1:])]
            blocks += [[f"{table.title}:"], [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]]
    setting = [f"- {name.capitalize()}: {markdown_text(text)}" for name, text in comparison.setting.items()]
    return "\n\n".join("\n".join(block) for block in [*blocks, [comparison.caveat], setting]) + "\n"


# LaTeX's default font has other signs in these places, or none.
_LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
    **{"`": r"\textasciigrave{}", "[": "{[}", "]": "{]}", "-": "{-}"},
}


def _latex_letter(letter: str) -> str:
    """pdfLaTeX stops at a letter that its fonts lack, so that one is given by its code point."""
    base = unicodedata.normalize("NFD", letter)[0]
    known = letter.isascii() or letter in "ßæÆøØ" or (letter <= "ÿ" and base.isascii())
    return _LATEX.get(letter, letter) if known else f"{{[}}U+{ord(letter):04X}{{]}}"


def latex_text(text: str) -> str:
    return "".join(map(_latex_letter, visible(text)))


def _latex_cell(text: str) -> str:
    """A figure or an interval is set as mathematics, for its minus signs."""
    if re.fullmatch(r"[-+]?[\d.]+( \[[-+\d., ]+\])?", text):
        return "$" + text.replace(" [", r"\;[") + "$"
    return latex_text(text)


def as_latex(comparison: Comparison) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    about = f"Config: {comparison.setting['config']}. Data: {comparison.setting['data']}."
    for task in comparison.tasks:
        for table in tables(comparison, task):
            header, *rows = (
                " & ".join(map(_latex_cell, row)) + r" \\" for row in (table.header, *table.rows)
            )
            lines += [
                *(r"\begin{table}", r"\centering\footnotesize\setlength{\tabcolsep}{2.5pt}"),
                rf"\caption{{{latex_text(f'{table.title}. {about}')}}}",
                rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
                *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"),
                "",
            ]
    return "\n".join(lines)
