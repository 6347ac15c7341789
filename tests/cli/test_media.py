"""Globs and videos, in the command and in Python."""

import os
import shutil

import cv2
import numpy as np
import pytest

from d2necks import Predictor
from d2necks.data.images import read_image
from d2necks.data.media import Frames
from d2necks.engine.predict_files import predict_files
from tests.cli.test_predict import predict, results_in
from tests.helpers import assert_same_detections, only_error, with_files_limited_to


@pytest.fixture
def video(shapes, tmp_path):
    (tmp_path / "in").mkdir()
    writer = cv2.VideoWriter(str(tmp_path / "in/dive é.AVI"), cv2.VideoWriter.fourcc(*"MJPG"), 12, (160, 160))
    for file in sorted((shapes / "images/val").iterdir()):
        writer.write(cv2.imread(file))
    writer.release()
    return tmp_path / "in/dive é.AVI"


def test_a_video_gives_each_frame_s_detections_and_a_drawn_video(shapes, trained, video, tmp_path):
    for _ in range(2):
        assert predict(trained, video.parent, output=tmp_path / "out") == 0
    results, predictor = results_in(tmp_path / "out"), Predictor(trained, precision="fp32")
    streamed = list(predictor.stream(video))
    assert [(result.file, result.frame) for result in streamed] == [(video, frame) for frame in range(9)]
    assert np.abs(streamed[2].image.astype(int) - read_image(shapes / "images/val/val_0002.jpg")).mean() < 8
    for result in streamed:
        own = [r for r in results if r["frame"] == result.frame]
        assert [r["score"] for r in own] == result.instances.scores.tolist()
        assert {(r["image_id"], r["file_name"]) for r in own} == {(result.frame + 1, video.name)}
    drawn = Frames(tmp_path / "out/dive é.AVI.detections.mp4")
    assert (len(list(drawn)), drawn.rate, len(list((tmp_path / "out").iterdir()))) == (9, 12, 2)


def test_a_cut_video_is_named_and_its_first_frames_are_kept(trained, video, tmp_path, capsys):
    os.truncate(video, video.stat().st_size // 2)
    assert predict(trained, video, output=tmp_path / "out") == 1
    assert "of its 9 frames" in only_error(capsys)
    assert {0, 1} <= {r["frame"] for r in results_in(tmp_path / "out")}
    video.write_text("not a video")
    assert predict(trained, video, output=tmp_path / "out") == 1
    assert "not a video" in only_error(capsys)
    assert results_in(tmp_path / "out")


def test_a_glob(shapes, trained, tmp_path):
    pattern = shapes / "**/*_000[12].*"
    assert predict(trained, pattern, output=tmp_path) == 0
    names = {f"{split}/{split}_000{i}.jpg" for split in ("train", "val") for i in (1, 2)}
    assert {r["file_name"] for r in results_in(tmp_path)} == names
    assert len(Predictor(trained)(str(pattern))) == 4


def test_a_folder_with_brackets_is_not_a_pattern(shapes, trained, tmp_path):
    for folder, name in (("trip [2024]", "a.jpg"), ("trip 2", "b.jpg")):
        (tmp_path / folder).mkdir()
        shutil.copy(shapes / "images/val/val_0001.jpg", tmp_path / folder / name)
    assert [result.file.name for result in Predictor(trained).stream(tmp_path / "trip [2024]/*.jpg")] == [
        "a.jpg"
    ]


def test_in_python_an_unreadable_image_loses_no_other(shapes, trained, tmp_path):
    (tmp_path / "a.jpg").touch()
    with pytest.warns(UserWarning, match=r"a.jpg: it is damaged"):
        first, second = Predictor(trained)([tmp_path / "a.jpg", shapes / "images/val/val_0001.jpg"])
    assert first is None
    assert len(second) > 0


def test_names_that_are_not_utf_8(trained, video, tmp_path):
    renamed, output = video.rename(video.with_name("caf\udce9.avi")), tmp_path / "\udce9"
    assert predict(trained, renamed, output=output) == 0
    assert len(list(Frames(output / f"{renamed.name}.detections.mp4"))) == 9


def test_a_video_that_cannot_be_written_leaves_the_earlier_one(trained, video, tmp_path):
    assert predict(trained, video, output=tmp_path / "out") == 0
    drawn = next((tmp_path / "out").glob("*.mp4"))
    before = drawn.read_bytes()
    result = with_files_limited_to(len(before) // 2, "predict", trained, video, "--output", tmp_path / "out")
    assert (result.returncode, drawn.read_bytes()) == (1, before)


def test_opencv_s_arrays(shapes, trained):
    file = shapes / "images/val/val_0001.jpg"
    found = Predictor(trained, channel_order="BGR")(cv2.imread(file))
    assert_same_detections(found, Predictor(trained)(file), rtol=0, atol=0)


def test_ctrl_c_keeps_what_was_done(shapes, trained, tmp_path):
    class Interrupted(Predictor):
        def detect(self, image):
            if len(list(tmp_path.glob("*.jpg"))) == 3:
                raise KeyboardInterrupt
            return super().detect(image)

    with pytest.raises(KeyboardInterrupt):
        predict_files(Interrupted(trained), [shapes / "images/val"], tmp_path, 0.3)
    assert {r["image_id"] for r in results_in(tmp_path)} == {1, 2, 3}
