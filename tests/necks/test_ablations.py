"""The overrides that the projects' READMEs list, run as they are written there."""

import re
from itertools import combinations

import pytest
import torch

from d2necks.engine.config import shipped_configs
from tests.helpers import ROOT, awaken, losses_of, random_input, small_model

PARTS = {"MSBA": {"mcf", "srt", "plf", "cwp"}, "BFT": {"mrfe", "constructor", "mlcs"}}


def section(project, title):
    return (ROOT / "projects" / project / "README.md").read_text().split(f"## {title}\n")[1].split("\n## ")[0]


@pytest.mark.parametrize(("project", "configs", "rows"), [("MSBA", 1, 13), ("BFT", 2, 6)])
def test_each_row_trains_the_parts_that_it_names(project, configs, rows):
    text = section(project, "Ablations")
    names, table = re.findall(r"`(\S+\.py)`", text), re.findall(r"\| ([^|]+) \| `(model[^`]+)` \|", text)
    assert (len(names), len(table)) == (configs, rows)
    batch = [random_input(448, 512, [[20, 10, 90, 100], [30, 20, 480, 440]])]
    for name in names:
        whole, outputs = awaken(small_model(name)).state_dict(), []
        for label, overrides in table:
            model = small_model(name, *overrides.split())
            assert not model.load_state_dict(whole, strict=False).missing_keys
            sum(losses_of(model, batch).values()).backward()
            trained = {
                key.split(".")[-2] for key, p in model.named_parameters() if "gamma" in key and p.grad.any()
            }
            assert trained == PARTS[project] & set(
                re.findall(r"\w+", label.lower().replace("bfi", "plf cwp"))
            )
            with torch.no_grad():
                outputs.append(sum(x.sum() for x in model.eval().extract(batch)[1].values()))
        assert all(first != second for first, second in combinations(outputs, 2))


@pytest.mark.parametrize(("project", "rows"), [("MSBA", 27), ("BFT", 7)])
def test_each_row_of_the_paper_has_a_config_and_a_baseline(project, rows):
    names = set(re.findall(rf"configs/{project}/(\S+\.py)", section(project, "Configs")))
    assert len(names) == rows
    assert {f"{folder}/{name}" for name in names for folder in (project, "baselines")} <= set(
        shipped_configs()
    )
