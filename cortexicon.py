"""Cortexicon's analyses on arrays. The command line runs the same code.

Each name loads its libraries when it is first used, so fMRI work never imports torch.
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipelines.errors import InputError as InputError
    from pipelines.fmri.glm import fit_betas as fit_betas
    from pipelines.fmri.searchlight import searchlight as searchlight
    from pipelines.ieeg.power import high_frequency_power as high_frequency_power
    from pipelines.ieeg.ridge import encode as encode
    from pipelines.language.embedding import embed_words as embed_words
    from pipelines.options import PowerOptions as PowerOptions
    from pipelines.stats.clusters import cluster_test as cluster_test

_MODULES = {
    "InputError": "errors",
    "PowerOptions": "options",
    "cluster_test": "stats.clusters",
    "embed_words": "language.embedding",
    "encode": "ieeg.ridge",
    "fit_betas": "fmri.glm",
    "high_frequency_power": "ieeg.power",
    "searchlight": "fmri.searchlight",
}
__all__ = list(_MODULES)
__version__ = version("cortexicon")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cortexicon' has no attribute {name!r}")
    return getattr(import_module(f"pipelines.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
