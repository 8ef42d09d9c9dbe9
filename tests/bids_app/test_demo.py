import contextlib
import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from bids_app.demo.cli import main
from tests.files import sidecar, table

PROJECT = Path(__file__).parents[2]
SPACE = "space-MNI152NLin2009cAsym"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([str(folder)]) == 0, printed.getvalue()
    return folder / "results", printed.getvalue()


def test_what_was_planted_is_found(demo):
    assert demo[1].count(" yes") == 8 and " NO" not in demo[1]


def test_the_files_are_those_documented(demo):
    results, _ = demo
    files = [path for top in ("sub-01", "sub-11", "models", "group") for path in (results / top).rglob("*.*")]
    models = ("planted", "unrelated", "distilgpt2_layer-3")
    assert {str(path.relative_to(results)) for path in files if path.suffix != ".json"} == {
        *(
            f"sub-01/func/sub-01_task-words_run-{run}_{SPACE}_{ending}"
            for run in range(1, 5)
            for ending in ("stat-effect_statmap.nii.gz", "conditions.tsv")
        ),
        *(f"sub-01/func/sub-01_task-words_{SPACE}_model-{model}_stat-fisherz_statmap.nii.gz" for model in models),
        *(
            f"sub-11/ieeg/sub-11_task-story_desc-hfbb_{e}"
            for e in ("ieeg.vhdr", "ieeg.vmrk", "ieeg.eeg", "channels.tsv")
        ),
        *(f"sub-11/ieeg/sub-11_task-story_model-distilgpt2_{ending}" for ending in ("encoding.nc", "peaks.tsv")),
        *(f"models/task-words_model-{model}_rdm.tsv" for model in models),
        *(
            f"group/task-words_{SPACE}_model-{model}_{ending}"
            for model in models
            for ending in ("stat-t_statmap.nii.gz", "desc-clusters_dseg.nii.gz", "clusters.tsv")
        ),
        "group/task-story_scaling.tsv",
    }
    for path in files:
        assert sidecar(path).keys() >= {"Sources", "Settings", "SettingsHash"}
    assert sidecar(results / "dataset_description.json")["CortexiconFormatVersion"] == 1


def test_scaling_is_the_mean_over_all_electrodes(demo):
    results, _ = demo
    peaks = pd.concat(map(table, results.glob("sub-*/ieeg/*_peaks.tsv")))
    features = sidecar(results / "models/task-story_model-distilgpt2_features.json")
    expected = {"parameters": 81_912_576, "perplexity": features["Perplexity"], "electrodes": 24}
    expected |= {"r": peaks.r.mean(), "r_heldout": peaks.r_heldout.mean(), "best_lag": peaks.lag.mean()}
    expected |= {"best_layer_percent": 100 * peaks.layer.mean() / 6}
    found = table(results / "group/task-story_scaling.tsv").set_index("model").loc["distilgpt2"]
    assert dict(found[list(expected)]) == pytest.approx(expected)


def test_the_demo_does_not_overwrite_other_files(tmp_path, capsys):
    (tmp_path / "bids").mkdir()
    assert main([str(tmp_path)]) == 65
    assert "would overwrite" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_outside_the_checkout(tmp_path, source):
    def run(*arguments):
        subprocess.run(arguments, cwd=tmp_path, check=True)

    run(sys.executable, "-m", "venv", "venv")
    if source == "wheel":
        run("git", "clone", "--quiet", PROJECT, "clone")
        run(sys.executable, "-m", "build", "--outdir", ".", "clone")
    package = next(tmp_path.glob("*.whl"), f"git+{PROJECT.as_uri()}")
    run("venv/bin/pip", "install", "--quiet", "--constraint", PROJECT / "constraints.txt", package)
    run("venv/bin/cortexicon-demo", "demo")
    assert (tmp_path / "demo/results/group/task-story_scaling.tsv").exists()
