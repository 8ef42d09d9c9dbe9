import subprocess
import sys
from pathlib import Path

import pytest

from bids_app.arguments import parse
from bids_app.options_page import options_page

BASE = ["bids", "out", "participant"]


def test_flags_override_the_file_and_paths_follow_their_origin(tmp_path):
    (tmp_path / "study.toml").write_text('radius = 4\nmodel-rdm = "x=a.csv"\nseed = 3\nparticipant_label = [7]\n')
    settings = parse([*BASE, "--config", str(tmp_path / "study.toml"), "--seed", "5", "--word_vectors=my_file.txt"])
    assert (settings.radius, settings.seed, settings.participant_label) == (4, 5, ("7",))
    assert settings.model_rdm == (f"x={tmp_path}/a.csv",)
    assert settings.word_vectors == (f"{Path.cwd()}/my_file.txt",)


def test_a_flag_undoes_a_switch_in_the_file(tmp_path):
    (tmp_path / "study.toml").write_text("banded = true\n")
    settings = parse([*BASE, "--config", str(tmp_path / "study.toml"), "--no-banded", "--no-reports"])
    assert settings.no_reports and not settings.banded


def test_sets_and_labels_may_be_toml_tables(tmp_path):
    (tmp_path / "study.toml").write_text('controls = { visual = "alexnet" }\nregion-masks = { left = "x.nii" }\n')
    settings = parse([*BASE, "--config", str(tmp_path / "study.toml"), "--families", "f=a, b", "--compare", "a,b"])
    assert (settings.controls, settings.families) == ((("visual", ("alexnet",)),), (("f", ("a", "b")),))
    assert (settings.region_masks, settings.compare) == ((f"left={tmp_path}/x.nii",), (("a", "b"),))


def test_other_names_for_levels_and_labels():
    settings = parse(["bids", "out", "dataset", "--participant_label", "sub-01", "02"])
    assert (settings.level, settings.participant_label) == ("group", ("01", "02"))


@pytest.mark.parametrize(
    ("arguments", "messages"),
    [
        (["--raduis", "3"], ["Did you mean --radius?"]),
        (["--radius", "0", "--nprocs", "many"], ["--radius cannot be", "--nprocs cannot be"]),
        (["--distance", "euclid"], ["cv-correlation"]),
        (["--executor", "slurm", "--device", "cuda"], ["needs --slurm-gpus"]),
        (["--families", "all=a,b"], ["all models together"]),
        (["--config", "absent.toml"], ["does not exist"]),
    ],
)
def test_mistakes_are_listed_together(command, arguments, messages):
    printed = command(*BASE, *arguments, code=64)
    assert all(message in printed for message in messages)


def test_a_mistyped_key_names_the_file(command, tmp_path):
    (tmp_path / "study.toml").write_text("radious = 4\n")
    assert "study.toml: There is no option --radious. Did" in command(
        *BASE, "--config", tmp_path / "study.toml", code=64
    )


def test_the_example_in_the_api_page_runs():
    page = (Path(__file__).parents[2] / "docs/api.md").read_text()
    exec(page.partition("```python")[2].partition("```")[0], names := {})
    assert names["z"].shape == (1, 512)


def test_the_options_page_is_current():
    assert (Path(__file__).parents[2] / "docs/options.md").read_text() == options_page(), "run `make options`"


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import bids_app.cli, cortexicon", {"numpy", "nipype"}),
        ("import bids_app.run, bids_app.inputs.resolve, pipelines.fmri.searchlight", {"torch", "transformers", "mne"}),
        ("from cortexicon import encode, fit_betas, searchlight, cluster_test", {"nipype", "torch", "pandas"}),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, absent):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not absent & set(loaded.split())
