"""The process that workers are forked from."""

import atexit
import os
import shutil
import signal
import tempfile
from multiprocessing import forkserver
from pathlib import Path

LIBRARIES = [
    "bids_app.run",
    "bids_app.reports.page",
    "matplotlib.backends.backend_svg",
    "scipy.signal",
    "xarray",
    "h5netcdf",
]
NETWORK_LIBRARIES = ["pipelines.language.causal", "transformers.modeling_utils"]


def find_room_for_kernels() -> None:
    """numba refuses to load if it can keep its kernels neither beside their source nor in the home folder."""
    if (
        not any(os.access(folder, os.W_OK) for folder in (Path(__file__).parent, os.environ.get("HOME", "")))
        and "NUMBA_CACHE_DIR" not in os.environ
    ):
        os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="cortexicon-")
        atexit.register(shutil.rmtree, os.environ["NUMBA_CACHE_DIR"], ignore_errors=True)


def prepare_workers(for_networks: bool) -> None:
    """Start it, so that the workers' libraries load on another core while the input is being checked."""
    forkserver.set_forkserver_preload(LIBRARIES + NETWORK_LIBRARIES if for_networks else LIBRARIES)
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # workers inherit this, and are ended from here
    forkserver.ensure_running()
    signal.signal(signal.SIGINT, on_interrupt)
