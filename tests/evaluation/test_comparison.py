"""What is said and written about given scores."""

import html
import re
import shutil
import subprocess

import markdown
import pytest

from d2necks.evaluation.comparison import TASKS, Comparison, NeckResult, scores_by_seed, signed
from d2necks.evaluation.cost import Cost
from d2necks.evaluation.latency import LEAST_PASSES, Latency, time_in_turns
from d2necks.evaluation.pages.comparison_page import comparison_page
from d2necks.evaluation.tables import as_latex, as_markdown
from tests.browser import HOSTILE, open_page

AP = {"fpn": [20, 24, 28], "msba": [22.9, 27, 31.1], "bft": [21, 22, 29.3], "msba+bft": [18, 21.9, 26.1]}
LESS = {"bbox": 0, "segm": 2}
MSBA_ROW = ["msba", "27.0", "+3.0 [+2.8, +3.2]", "54.0", "13.5", "2.50", "12.0", "10.0"]


def comparison(seeds=3):
    """With masks, and no large objects."""
    shares = {"AP": 1, "AP50": 2, "AP75": 0.5, "APs": 0.4, "APm": 1.1}
    necks = {}
    for index, (name, scores) in enumerate(AP.items(), 1):
        runs = [
            {
                f"{task}/{key}": x * share - less
                for key, share in shares.items()
                for task, less in LESS.items()
            }
            for x in scores[:seeds]
        ]
        cost = Cost({"total": 6.0 * index}, {"total": 1_250_000 * index})
        necks[name] = NeckResult(scores_by_seed(runs), cost, Latency(5 * index, 4, 30), [HOSTILE] * seeds)
    return Comparison(necks, list(range(seeds)), {"config": "a\nb\udcff", "data": HOSTILE})


def test_verdicts():
    assert comparison().verdicts(TASKS[0]) == [
        "msba is better than fpn here: +3.0 box AP (95% interval +2.8 to +3.2).",
        "These 3 seeds cannot tell bft from fpn: the difference is +0.1 box AP (95% interval -4.4 to +4.6).",
        "msba+bft is worse than fpn here: -2.0 box AP (95% interval -2.2 to -1.8).",
        "These 3 seeds cannot tell msba from bft: the difference is +2.9 box AP (95% interval -1.6 to +7.4).",
        "msba is better than msba+bft here: +5.0 box AP (95% interval +4.8 to +5.2).",
    ]


def test_one_seed_names_no_winner():
    alone = comparison(seeds=1)
    assert all("no interval is possible" in line for line in alone.verdicts(TASKS[0]))
    assert alone.as_json()["necks"]["msba"]["difference"]["ap"]["low"] is None
    assert "95" not in as_markdown(alone) + as_latex(alone)
    assert b"One seed gives no interval" in comparison_page(alone)


def test_an_end_near_zero_shows_its_side():
    assert [signed(x) for x in (0.04, -0.004, 0, -1.26)] == ["+0.04", "-0.004", "0.0", "-1.3"]


def test_json():
    content = comparison().as_json()
    msba = content["necks"]["msba"]
    assert (msba["ap"], msba["mask_ap"]) == (AP["msba"], [x - 2 for x in AP["msba"]])
    assert msba["difference"]["ap_small"]["mean"] == pytest.approx(1.2)
    assert "ap_large" not in msba
    assert len(content["pairs"]) == 2 * 6


def test_markdown_renders_as_tables_and_text():
    rendered = markdown.markdown(as_markdown(comparison()), extensions=["tables"])
    rows = [re.findall("<td.*?>(.*?)</td>", row) for row in rendered.split("<tr>")]
    assert MSBA_ROW in rows
    (data,) = re.findall("<li>Data: (.*)</li>", rendered)
    assert "<" not in data
    assert html.unescape(data) == HOSTILE


def test_latex_compiles_and_names_stay_text(tmp_path):
    source = as_latex(comparison())
    assert r"msba & $27.0$ & $+3.0\;[+2.8, +3.2]$" in source
    assert r"\& \$a\_1\textasciicircum{}\{\textbackslash{}b\$ 50\% \#1" in source
    if not shutil.which("pdflatex"):
        pytest.skip("there is no pdflatex on PATH")
    document = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}" + f"\n{source}\\end{{document}}"
    )
    (tmp_path / "a.tex").write_text(document, encoding="utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stdout[-800:]


def test_the_page_in_a_browser(tmp_path):
    (tmp_path / "compare.html").write_bytes(comparison_page(comparison()))
    seen = open_page(tmp_path / "compare.html", tmp_path)
    assert MSBA_ROW in seen["rows"]
    assert ["", "2", "31.1", "29.1", HOSTILE] in seen["rows"]
    assert r"a\nb\udcff" in seen["text"]
    assert "cannot tell bft from fpn" in seen["text"]
    assert sum("against latency" in image["alt"] for image in seen["images"]) == 2


def test_timed_models_take_turns_on_each_input_and_none_is_always_first():
    order = []
    latencies = time_in_turns({name: lambda x, n=name: order.append((x, n)) for name in "abc"}, [0, 1])
    turns = [order[start : start + 3] for start in range(0, len(order), 3)]
    assert len(turns) >= 2 * (1 + LEAST_PASSES)
    assert all(sorted(turn) == [(index % 2, name) for name in "abc"] for index, turn in enumerate(turns))
    assert {turn[0][1] for turn in turns} == set(latencies) == set("abc")
