"""The package as users install it: from a wheel, and from a git URL, away from this folder."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from d2necks.engine.config import shipped_configs
from tests.helpers import ROOT, run_process

PIP = ["-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def run(*command, cwd):
    # Detectron2's main branch may be on the path, and must stay there.
    paths = [
        path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if not path.startswith(str(ROOT))
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_trains_exports_and_predicts_once_installed(shapes, tmp_path, source):
    copy, work = tmp_path / "source", tmp_path / "work"
    shutil.copytree(
        ROOT, copy, ignore=shutil.ignore_patterns(".*", "*.egg-info", "tests", "output", "datasets", "build")
    )
    venv.create(work, system_site_packages=True, symlinks=True)
    python, command = work / "bin/python", work / "bin/d2necks"
    if source == "wheel":
        run(sys.executable, *PIP, "wheel", *OFFLINE, ".", cwd=copy)
        (package,) = copy.glob("*.whl")
    else:
        for arguments in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test", "commit", "-m", "."],
        ):
            run("git", *arguments, cwd=copy)
        package = f"git+{copy.as_uri()}"
    run(python, *PIP, "install", *OFFLINE, "--ignore-installed", package, cwd=work)
    shutil.rmtree(copy)

    places = (
        "import msba.d2, bft.d2, d2necks.engine.config as c; print(msba.__file__, bft.__file__, c.SHIPPED)"
    )
    *files, configs = run(python, "-c", f"{places}; print(len(c.shipped_configs()))", cwd=work).split()
    assert all(file.startswith(str(work)) for file in files)
    assert int(configs) == len(shipped_configs())
    settings = [
        f"data.root={shapes}",
        "train.max_iter=2",
        "train.batch_size=2",
        "model.head.score_threshold=0",
    ]
    run(command, "train", "--config-file=demo.py", *settings, cwd=work)
    kind, model = ("onnx", "a.onnx") if source == "wheel" else ("zoo", "zoo")
    run(command, "export", "output/demo", f"--format={kind}", f"--output={model}", cwd=work)
    assert "900 detections in 9 image" in run(
        command, "predict", model, shapes / "images/val", "--output=found", cwd=work
    )


def without(modules, code):
    return run_process(
        sys.executable, "-c", f"import sys; sys.modules.update(dict.fromkeys({modules})); {code}"
    )


def test_the_necks_need_only_torch():
    others = [
        "detectron2",
        "torchvision",
        "cv2",
        "PIL",
        "omegaconf",
        "yaml",
        "timm",
        "msgspec",
        "hotcoco",
        "fvcore",
    ]
    result = without(others, "import msba, bft; msba.MSBA([8, 8], 8); bft.BFT(8)")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("module", "arguments", "advice"),
    [
        ("detectron2", ["train"], "facebookresearch/detectron2"),
        ("detectron2", ["check-data", "."], "facebookresearch/detectron2"),
        ("onnx", ["export", "RUN", "--format=onnx", "--output=a.onnx"], "pip install onnx"),
    ],
)
def test_a_missing_package_is_one_line_that_says_how_to_get_it(trained, module, arguments, advice):
    arguments = [str(trained) if argument == "RUN" else argument for argument in arguments]
    result = without([module], f"from d2necks.cli import main; sys.exit(main({arguments}))")
    (line,) = result.stderr.splitlines()
    assert advice in line
