import html
import shutil

import numpy as np
import pytest
import yaml

from d2necks.cli import main
from d2necks.data.shapes import write_shapes
from d2necks.engine.report import gather
from d2necks.evaluation.pages.report_page import MATRIX_CLASSES, _matrix
from tests.browser import HOSTILE, open_page
from tests.helpers import ROOT, contents_of, metrics_of, only_error, shared, shrinking, train
from tests.released import store


def report(*arguments):
    return main(["report", *map(str, arguments)])


def text_of(page):
    return html.unescape(page.read_text())


def test_the_figures_are_those_that_training_measured(trained):
    (analysis,), last = gather(trained).findings.analyses, metrics_of(trained)[-1]
    assert last["bbox/AP"] > 5
    for name in ("AP", "AP50", "APs"):
        assert analysis.summary[name] == pytest.approx(last[f"bbox/{name}"], abs=1e-9)


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A run with odd names, and its data."""
    data, run = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("run") / "<b>$x$ & 'y'"
    write_shapes(data, train=4, val=2, size=96)
    description = yaml.safe_load((data / "data.yaml").read_text())
    (data / "data.yaml").write_text(yaml.safe_dump(description | {"names": ["_$\\frac$", "square", HOSTILE]}))
    for file in list(data.glob("*/val/*")):
        file.rename(file.with_name(f"<script>'{file.name}"))
    small = ["data.test_size=[96,96]", "model.head.score_threshold=0", "train.checkpoint_period=2"]
    assert train(data, run, *small) == 0
    return run, data


def test_the_page_in_a_browser(odd, tmp_path):
    run, _ = odd
    before = contents_of(run)
    assert report(run, "--output", tmp_path / "new/page.html") == 0
    assert contents_of(run) == before
    seen = open_page(tmp_path / "new/page.html", tmp_path)
    assert seen["text"].startswith(run.name)
    assert "<script>'val_0000.jpg" in seen["text"]
    (analysis,) = gather(run).findings.analyses
    by_class, confusion = (row for row in seen["rows"] if row[0] == HOSTILE)
    assert by_class[1:3] == [
        str(analysis.tally.objects[2, 0]),
        f"{metrics_of(run)[-1][f'bbox/AP-{HOSTILE}']:.1f}",
    ]
    assert [int(cell or 0) for cell in confusion[1:]] == analysis.confusion[2].tolist()
    shown = {row[0]: row[2] for row in seen["rows"] if row[0] in analysis.kinds}
    assert shown == {name: str(kind.errors) for name, kind in analysis.kinds.items()}
    assert f"{analysis.threshold:.3f}\nits score threshold" in seen["text"]
    pictures = {image["alt"] for image in seen["images"]}
    assert {"The losses by step", "AP by step", "Gamma on P7", "Gate on P3"} <= pictures
    assert {"Pixel filter map on P3", "Attention map on P5", "Spatial attention map on P7"} <= pictures


@pytest.mark.parametrize("name", ["atss", "faster_rcnn"])
def test_a_released_run_that_is_unfinished_and_whose_data_has_moved(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(ROOT / "tests/released/format_1" / name, tmp_path / name)
    store.write_data()
    (tmp_path / "data").rename("moved")
    assert report(run) == 1
    assert "Add data.root=FOLDER" in only_error(capsys)
    assert report(run, "data.root=moved") == 0
    assert "from step 3 of 4" in text_of(run / "report.html")


def test_masks_and_a_neck_with_nothing_to_show(tmp_path):
    config = "baselines/mask_rcnn_R_50_1x.py"
    small = ["data.augmentations.0.short=64", "data.test_size=[64,96]", "model.max_detections=3"]
    small += ["train.from_scratch=True", "train.max_iter=1", "model.roi_heads.score_threshold=0"]
    assert train(shared("coco"), tmp_path, *shrinking(config), *small, config=config) == 0
    assert report(tmp_path) == 0
    text = text_of(tmp_path / "report.html")
    assert all(part in text for part in ("Box errors", "Mask errors", "most mask mistakes", "has no stage"))


def test_a_checkpoint_that_detects_nothing(odd, tmp_path):
    file = shutil.copy(odd[0] / "model_final.pth", tmp_path / "a.pth")
    assert report(file, "model.head.score_threshold=1.0") == 0
    text = text_of(tmp_path / "a_report.html")
    assert all(
        part in text for part in ("No detection is right", "No losses were logged", "unlike in training")
    )


def test_a_run_with_no_checkpoint_yet_has_its_curves(odd, tmp_path):
    (tmp_path / "metrics.json").write_bytes((odd[0] / "metrics.json").read_bytes() + b'{"iteration": 9, "tot')
    assert report(tmp_path) == 0
    assert all(
        part in text_of(tmp_path / "report.html") for part in ("no checkpoint yet", "The losses by step")
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["RUN/none"], "there is no checkpoint or run folder"),
        (["DATA"], "holds no checkpoint"),
        (["RUN", "--output", "RUN/model_final.pth"], "ends in .html"),
        (["RUN", "train.output_dir=x"], "does not read"),
        (["RUN", "data.rot=x"], "Did you mean 'data.root'?"),
        (["RUN", "data.root=SHAPES"], "Names and order must match"),
    ],
)
def test_a_mistake_is_one_line(odd, shapes, capsys, arguments, message):
    before = contents_of(odd[0])
    for name, path in zip(("RUN", "DATA", "SHAPES"), (*odd, shapes), strict=True):
        arguments = [argument.replace(name, str(path)) for argument in arguments]
    capsys.readouterr()
    assert report(*arguments) == 1
    assert message in only_error(capsys)
    assert contents_of(odd[0]) == before


def test_a_matrix_of_many_classes_joins_the_rarest_and_loses_no_count():
    confusion = np.diag([*range(40), 0])
    confusion[1, -1] = 2
    matrix = _matrix(confusion, [f"c{k}" for k in range(40)])
    assert matrix["names"] == [*(f"c{k}" for k in range(40 - MATRIX_CLASSES, 40)), "(14 others)"]
    assert (np.sum(matrix["cells"]), matrix["cells"][-2][-1]) == (confusion.sum(), 2)
