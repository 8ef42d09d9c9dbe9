"""From simulated recordings in real formats to checked records."""

import sys

import edfio
import mne
import numpy as np
import pybv
import pytest
from scipy.io import savemat

from bids_app.demo.dataset import save_json, save_table
from bids_app.inputs.dataset import Dataset
from bids_app.inputs.findings import Findings
from bids_app.inputs.ieeg import resolve_ieeg
from bids_app.inputs.recordings import find_recordings
from bids_app.settings import Settings
from cortexicon import InputError
from tests.files import edit_json, edit_table

NAMES, SFREQ = ["G1", "G2", "EKG L", "D1"], 512
VOLTS = np.random.default_rng(0).uniform(-1e-4, 1e-4, (4, 20 * SFREQ))


def sidecars(root, label):
    """Those of one participant. Returns the recording's path, less its extension."""
    stem = f"{root}/sub-{label}/ieeg/sub-{label}_task-story"
    channels = {"name": NAMES, "type": ["ECOG", "ECOG", "ECG", "SEEG"], "status": ["good", "bad", "good", "n/a"]}
    save_table(root / f"{stem}_channels.tsv", channels)
    save_table(root / f"{stem}_events.tsv", {"onset": np.arange(12, 68) / 4, "duration": [0] * 56, "word": "go" * 28})
    save_json(root / f"{stem}_ieeg.json", {"SamplingFrequency": SFREQ, "PowerLineFrequency": 50})
    return root / f"{stem}_ieeg"


def beside(stem, ending):
    return stem.with_name(stem.name.removesuffix("ieeg") + ending)


def brainvision(stem):
    pybv.write_brainvision(data=VOLTS, sfreq=SFREQ, ch_names=NAMES, fname_base=stem.name, folder_out=stem.parent)
    return stem


def edf(stem, brain_filter=""):
    """The ECG has a higher rate and a lower cutoff than the brain's channels."""
    signals = [
        edfio.EdfSignal(1e6 * row, SFREQ, label=name, physical_dimension="uV", prefiltering=brain_filter)
        for row, name in zip(VOLTS, NAMES, strict=True)
    ]
    signals[2] = edfio.EdfSignal(VOLTS[2].repeat(2), 2 * SFREQ, label=NAMES[2], prefiltering="HP:1Hz LP:40Hz")
    edfio.Edf(signals).write(stem.with_suffix(".edf"))
    return stem


def eeglab(stem):
    (1e6 * VOLTS).T.astype("<f4").tofile(stem.with_suffix(".fdt"))
    places = np.array([(name,) for name in NAMES], [("labels", "O")])
    header = {"nbchan": 4, "pnts": VOLTS.shape[1], "trials": 1, "srate": float(SFREQ), "xmin": 0.0, "event": []}
    savemat(stem.with_suffix(".set"), {"EEG": header | {"chanlocs": places, "data": f"{stem.name}.fdt"}})


def fif(path, start_s=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    raw = mne.io.RawArray(VOLTS, mne.create_info(NAMES, SFREQ, "ecog"), verbose="error")
    raw.crop(start_s).save(path.with_suffix(".fif"), verbose="error")


def resolved(root, **options):
    """Each participant's recording, and what was found."""
    settings, findings = Settings(bids_dir=root, output_dir=root / "out", level="participant", **options), Findings()
    raw = Dataset(root, settings)
    units = resolve_ieeg(raw, *find_recordings(raw, settings, findings), settings, findings)
    return {unit.entities["sub"]: unit.runs[0].recording for unit in units}, findings


def said(messages, label):
    (message,) = [message for message in messages if f"sub-{label}_" in message]
    return message


def samples_of(recording):
    return np.hstack([voltage for _, voltage in recording.read(777)])


def test_every_format_gives_the_same_samples_or_names_a_package(tmp_path, monkeypatch):
    for write in (brainvision, edf, eeglab, fif):
        write(sidecars(tmp_path, write.__name__))
    sidecars(tmp_path, "nwb").with_suffix(".nwb").touch()
    (channel := sidecars(tmp_path, "mef").with_suffix(".mefd") / "G1.timd").mkdir(parents=True)
    (channel / "G1.tmet").touch()
    sidecars(tmp_path, "hdf").with_suffix(".set").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(99))
    for package in ("pymef", "pymatreader"):
        monkeypatch.setitem(sys.modules, package, None)

    recordings, findings = resolved(tmp_path)
    assert list(recordings) == ["brainvision", "edf", "eeglab", "fif"], findings.problems
    for recording in recordings.values():
        assert (recording.channels, recording.kinds, recording.sfreq) == (("G1", "D1"), ("ecog", "seeg"), SFREQ)
        np.testing.assert_allclose(samples_of(recording), VOLTS[[0, 3]], atol=2e-4 / 2**16)
    for label, package in {"nwb": "pynwb", "mef": "pymef", "hdf": "pymatreader"}.items():
        assert package in said(findings.problems, label)


def test_an_edf_with_mixed_rates_keeps_its_slower_channel_in_time(tmp_path):
    waves = [np.sin(7 * np.arange(20 * rate) / rate) for rate in (SFREQ, SFREQ, SFREQ, SFREQ // 2)]
    signals = [
        edfio.EdfSignal(wave, len(wave) // 20, label=name, physical_dimension="uV")
        for wave, name in zip(waves, NAMES, strict=True)
    ]
    edfio.Edf(signals).write(sidecars(tmp_path, "mixed").with_suffix(".edf"))
    edf(sidecars(tmp_path, "even"))
    recordings, _ = resolved(tmp_path)
    assert not recordings["even"].is_read_whole
    np.testing.assert_allclose(1e6 * samples_of(recordings["mixed"])[1, 99:-99], waves[0][99:-99], atol=0.01)


def test_what_the_sidecars_rule_out_is_refused(tmp_path):
    for label, columns in {
        "filtered": {"low_cutoff": 0.5, "high_cutoff": 100},
        "swapped": {"low_cutoff": 100, "high_cutoff": 0.5},
        "highpass": {"low_cutoff": "DC", "high_cutoff": 0.15},
        "status": {"status": "noisy"},
    }.items():
        edit_table(beside(edf(sidecars(tmp_path, label)), "channels.tsv"), lambda rows, c=columns: rows.assign(**c))
    edf(sidecars(tmp_path, "header"), "HP:0.1Hz LP:120Hz")
    edit_json(edf(sidecars(tmp_path, "rate")).with_suffix(".json"), SamplingFrequency=500)
    edit_json(edf(sidecars(tmp_path, "paused")).with_suffix(".json"), RecordingType="discontinuous")

    recordings, findings = resolved(tmp_path)
    assert list(recordings) == ["highpass"]
    for label, message in {
        "filtered": "filtered at 100 Hz, but the band reaches 200 Hz. Lower that with --band-high-hz",
        "swapped": "filtered at 100 Hz",
        "header": "filtered at 120 Hz",
        "status": "the status noisy",
        "rate": "header says 512 Hz and its sidecar 500 Hz",
        "paused": "RecordingType is discontinuous",
    }.items():
        assert message in said(findings.problems, label)


def test_sidecars_from_a_spreadsheet_mark_the_same_stretches(tmp_path):
    stem = brainvision(sidecars(tmp_path, "1"))
    rows = [f"{onset / 4:g};0;go;word".replace(".", ",") for onset in range(12, 68)]
    rows = ["Session 1;;;", "Onset;Duration;Word;Trial type", *rows, "25;0;late;word", "18,5;0,25;;BAD_spike"]
    beside(stem, "events.tsv").write_text("\r\n".join(rows), "utf-8-sig")
    stem.with_suffix(".json").write_text(stem.with_suffix(".json").read_text(), "utf-8-sig")
    recordings, findings = resolved(tmp_path)
    assert recordings["1"].bad_spans_s.tolist() == [[18.5, 18.75]]
    assert "lasts 20 s, and 1 words lie outside" in said(findings.notes, "1")


def test_no_run_is_lost_or_shifted_between_raw_and_derivative(tmp_path):
    edf(sidecars(tmp_path, "raw"))
    for label, start_s in {"whole": 0, "cropped": 1}.items():
        sidecars(tmp_path, label)
        fif(tmp_path / f"derivatives/clean/sub-{label}/ieeg/sub-{label}_task-story_desc-preproc_ieeg", start_s)
    with pytest.raises(InputError, match=r"only sub-cropped.*sub-whole.*preproc with --ieeg-desc"):
        resolved(tmp_path)
    recordings, findings = resolved(tmp_path, ieeg_desc="preproc")
    assert list(recordings) == ["whole"] and "no desc-preproc" in said(findings.notes, "raw")
    assert "cropped to start at 1 s" in said(findings.problems, "cropped")
