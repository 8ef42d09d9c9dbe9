import numpy as np
import pytest

from bids_app.names import Entities
from bids_app.outputs.writer import Derivative
from tests.files import sidecar


@pytest.fixture
def target(tmp_path):
    entities = Entities({"model": "m", "task": "t", "ses": "1", "sub": "01"})
    return Derivative(str(tmp_path), "func", entities, ("bids:raw:x",), {"radius": 3})


def test_a_table_has_bids_names_missing_values_and_a_sidecar(target, tmp_path):
    path, _ = target.write_table("peaks.tsv", {"name": (["Größe", "null"], "A name."), "r": ([0.5, np.nan], "r.")})
    assert path == tmp_path / "sub-01/ses-1/func/sub-01_ses-1_task-t_model-m_peaks.tsv"
    assert path.read_text() == "name\tr\nGröße\t0.5\nnull\tn/a\n"
    assert sidecar(path).items() >= {"name": {"Description": "A name."}, "Settings": {"radius": 3}}.items()


def test_a_failed_write_leaves_the_earlier_result_whole(target, tmp_path):
    def fill_the_disk(path):
        path.write_text("half")
        raise OSError("No space left on device")

    written = target.write("x.txt", lambda path: path.write_text("whole"), {})
    with pytest.raises(OSError, match="No space"):
        target.write("x.txt", fill_the_disk, {})
    assert sorted(written[0].parent.iterdir()) == sorted(written)
    assert written[0].read_text() == "whole"
