"""Steps that write iEEG results."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.outputs.models import word_model_facts
from bids_app.outputs.writer import Columns, Derivative
from pipelines.graph import Job
from pipelines.ieeg.peaks import Peaks
from pipelines.ieeg.workflow import Encoding, Power
from pipelines.language.workflow import Embeddings
from pipelines.parallel import slices

POWER = "ieeg.vhdr"


def write_power(job: Job, target: Derivative, power: Power, line_freq: float) -> list[Path]:
    """HFBB power as BrainVision, which BIDS accepts and MNE opens, with its channels table."""
    import pybv

    data = np.load(power.file, mmap_mode="r")

    def save(header: Path) -> None:
        with warnings.catch_warnings(action="ignore"):  # that the unit is no voltage
            pybv.write_brainvision(
                data=np.array(data[:, :1]),
                sfreq=power.sfreq,
                ch_names=list(power.channels),
                fname_base=header.stem,
                folder_out=header.parent,
                resolution=1,
                unit="z",
            )
        # pybv would hold the samples five times over, so it writes the header and they are streamed.
        with header.with_suffix(".eeg").open("wb") as file:
            for samples in slices(data.shape[1], 4000):
                file.write(data[:, samples].T.astype("<f4", order="C"))

    n = len(power.channels)
    channels = {
        "name": (power.channels, "The channel."),
        "type": ([kind.upper() for kind in power.kinds], "The kind of electrode."),
        "units": (["z"] * n, "Standard deviations of the power before smoothing."),
        "low_cutoff": ([None] * n, "Does not apply to power."),
        "high_cutoff": ([None] * n, "Does not apply to power."),
        "spike_share": (power.spike_shares, "The share of samples that were replaced as spikes."),
    }
    metadata = {
        "Description": "High-frequency broadband power, z-scored and then smoothed.",
        "TaskName": target.entities.get("task", "n/a"),
        "SamplingFrequency": power.sfreq,
        "PowerLineFrequency": line_freq,
        "SoftwareFilters": "n/a",
        "iEEGReference": "common average within each channel type",
        "ChannelsLeftOutAsFlat": power.flat_channels,
    }
    return target.write_table("channels.tsv", channels) + target.write(POWER, save, metadata)


def write_encoding(
    job: Job,
    target: Derivative,
    encoding: Encoding,
    embeddings: list[Embeddings],
    family: str | None,
    facts: dict[str, Any],
) -> list[Path]:
    """Every score, and each electrode's peak."""
    import xarray as xr

    stored = dict(np.load(encoding.file))
    r = stored.pop("r")
    peaks = Peaks(**{name.removeprefix("peak_"): values for name, values in stored.items()})
    layers, lags, by_fold = np.array(encoding.layers), encoding.lags_s, ("electrode", "fold")
    scores = xr.Dataset(
        {
            "r": (("layer", "electrode", "lag", "fold"), r, {"long_name": "Pearson r in the test fold"}),
            "chosen_layer": (by_fold, layers[peaks.fold_layer], {"long_name": "the training set's best layer"}),
            "chosen_lag": (by_fold, lags[peaks.fold_lag], {"long_name": "the training set's best lag", "units": "s"}),
            "r_heldout": (by_fold, peaks.fold_r, {"long_name": "r at the chosen layer and lag"}),
        },
        {
            "layer": layers,
            "electrode": list(encoding.electrodes),
            "lag": ("lag", lags, {"units": "s"}),
            "fold": np.arange(r.shape[3]),
        },
    )
    facts = facts | {"WordsUsed": encoding.words_used, "WordsDropped": encoding.words_dropped}
    facts["Model"] = word_model_facts(embeddings, family)
    columns: Columns = {
        "name": (encoding.electrodes, "The electrode."),
        "layer": (layers[peaks.layer], "The layer of the peak; 0 is the embedding output."),
        "lag": (lags[peaks.lag], "The lag of the peak, in seconds after the word's onset."),
        "r": (peaks.r, "The maximum over layers and lags of the mean r over folds. It is above zero on noise."),
        "r_heldout": (peaks.r_heldout, "Mean r at the layer and lag that each fold's training set chose."),
    }
    return [
        *target.write("encoding.nc", lambda path: scores.to_netcdf(path, engine="h5netcdf"), facts),
        *target.write_table("peaks.tsv", columns, facts),
    ]
