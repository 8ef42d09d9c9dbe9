import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bids_app.demo import study
from bids_app.demo.fmri import FmriStudy
from tests.files import assert_same_results, volume
from tests.slurm import one_node_cluster, slurm, wait_for

pytestmark = pytest.mark.slow
SLURM = ("--executor", "slurm", "--nprocs", 2, "--slurm-time", "20:00")
SMALL = FmriStudy(("1", "2", "3", "4"), n_runs=2, shape=(10, 10, 8), region_mm=(0, 0, 0))


@pytest.fixture(scope="module")
def jobs():
    if not shutil.which("slurmctld") or os.geteuid():
        pytest.skip("this needs root, and the packages slurmctld, slurmd, slurm-client and munge")
    with one_node_cluster() as record:
        yield record


@pytest.fixture
def small(tmp_path, out):
    SMALL.write(tmp_path / "bids")
    return tmp_path / "bids", out, "participant", "--model-rdm", SMALL.save_rdm(tmp_path / "m.tsv", SMALL.vectors())


def test_a_cancelled_job_fails_clearly_and_the_next_run_resumes(jobs, command, small, out):
    small += ("--participant-label", 1)
    assert "Slurm refused" in command(*small, *SLURM, "--slurm-partition", "absent", code=70)
    command(*small, *SLURM)
    earlier = volume(next(out.glob("sub-1/func/*fisherz*.gz")))

    arguments = (
        sys.executable,
        "-m",
        "bids_app",
        *small,
        *SLURM,
        "--radius",
        2,
        "--slurm-partition",
        "stopped",
        "--no-reports",
    )
    process = subprocess.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    job, cores, memory, limit = wait_for(lambda: slurm("squeue", "--noheader", "--format=%A %C %m %l")).split()
    assert (cores, limit) == ("2", "20:00") and 1700 < int(memory.removesuffix("M")) < 1800
    slurm("scancel", job)
    assert f"searchlight: Its Slurm job {job} was cancelled" in process.communicate()[1] and process.returncode == 75

    assert "from the cache" in command(*small, *SLURM, "--radius", 2)
    assert not np.allclose(volume(next(out.glob("sub-1/func/*fisherz*.gz"))), earlier, equal_nan=True)


def test_four_participant_jobs_at_once_leave_one_whole_folder(jobs, command, small, out, tmp_path):
    script = Path(__file__).parents[3] / "examples/participants.sbatch"
    path = f"--export=ALL,PATH={Path(sys.executable).parent}:{os.environ['PATH']}"
    options = ("--wait", "--array=0-3", "--cpus-per-task=1", "--mem=3G", f"--output={tmp_path}/%a.log", path)
    subprocess.run(list(map(str, ("sbatch", *options, script, *small[:2], *small[3:]))), check=True)
    times = [re.findall(r"(?:Start|End)Time=(\S+)", line) for line in jobs.read_text().splitlines()[-4:]]
    assert max(start for start, _ in times) < min(end for _, end in times)
    assert len(list(out.glob("sub-*.html"))) == 4 and not list(out.rglob(".partial*"))
    command(small[0], tmp_path / "alone", *small[2:])
    for folder in (out, tmp_path / "alone"):
        command(small[0], folder, "group")
    assert_same_results(out, tmp_path / "alone")


def test_the_demo_gives_the_same_results_as_locally(jobs, command, tmp_path, out):
    study.simulate(tmp_path)
    before = len(jobs.read_text().splitlines()) if jobs.exists() else 0
    for level in ("participant", "group"):
        command(tmp_path / "bids", out, level, "--config", tmp_path / "study.toml", *SLURM)
        command(tmp_path / "bids", tmp_path / "local", level, "--config", tmp_path / "study.toml")
    assert all(finding.agrees for finding in study.compare(out))
    assert_same_results(out, tmp_path / "local")
    ran = jobs.read_text().splitlines()[before:]
    print(f"{len(ran)} jobs for {len(list(out.glob('.work/steps/*.lock')))} steps")
    assert all("JobState=COMPLETED" in line and "write_betas" not in line for line in ran) and len(ran) > 20
