"""Circular cross-correlations at evenly spaced copies of some shifts. Written against the array API.

A series of `copies` x `period` samples is transformed in two steps: across its copies, and then along the period.
Each FFT is then short enough for a cache, however long the recording, and the way back takes only the shifts wanted.
"""

import numpy as np
from array_api_compat import array_namespace, device

from pipelines.devices import Array, is_on_gpu
from pipelines.parallel import slices

SAMPLES_AT_ONCE, SAMPLES_AT_ONCE_ON_A_GPU = 2**18, 2**26


class Shifts:
    """Works where `like` is. Copy c of shift s is the shift s + c x period, for s below `n_shifts`."""

    def __init__(self, copies: int, period: int, n_shifts: int, like: Array) -> None:
        self._xp, self._device = array_namespace(like), device(like)
        self._copies, self._period, self._n_shifts = copies, period, n_shifts
        self._samples_at_once = SAMPLES_AT_ONCE_ON_A_GPU if is_on_gpu(like) else SAMPLES_AT_ONCE
        harmonics = np.arange(copies // 2 + 1)
        twiddles = np.exp(2j * np.pi * np.outer(harmonics, np.arange(period)) / (copies * period))
        to_copies = np.fft.irfft(np.kron([[1], [1j]], np.eye(len(harmonics))), copies)  # from real and imaginary parts
        self._twiddles = self._xp.asarray(twiddles.astype(np.complex64), device=self._device)
        self._to_copies = self._xp.asarray(to_copies.astype(np.float32), device=self._device)

    def spectra(self, series: Array) -> Array:
        """From (..., samples) to (..., harmonics of the copies, period)."""
        xp = self._xp
        by_copy = xp.reshape(series, (*series.shape[:-1], self._copies, self._period))
        return xp.fft.fft(xp.fft.rfft(by_copy, axis=-2) * xp.conj(self._twiddles))

    def correlations(self, spectra: Array, conjugates: Array) -> Array:
        """From spectra that broadcast to (electrodes, terms, ...), to (electrodes, shifts, terms, copies)."""
        xp, shifts = self._xp, self._n_shifts
        spectra, conjugates = xp.broadcast_arrays(spectra, conjugates)
        n, n_terms = spectra.shape[:2]
        found = xp.empty((n, shifts, n_terms, self._copies), dtype=xp.float32, device=self._device)
        for terms in slices(n_terms, max(1, self._samples_at_once // (n * self._copies * self._period))):
            along = xp.fft.ifft(spectra[:, terms] * conjugates[:, terms])[..., :shifts] * self._twiddles[:, :shifts]
            parts = xp.concat([xp.real(along), xp.imag(along)], axis=-2)
            found[:, :, terms] = xp.permute_dims(parts.mT @ self._to_copies, (0, 2, 1, 3))
        return found
