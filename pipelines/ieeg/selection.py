"""Which electrodes static word vectors predict better than they predict phase-randomised power."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from pipelines.arrays import Bools, Floats, Indices
from pipelines.devices import Array, on_device
from pipelines.errors import InputError
from pipelines.ieeg.lags import lag_times, standardised, usable_words, window_means, window_starts
from pipelines.ieeg.surrogates import PhaseNull
from pipelines.options import ELECTRODE_PERMUTATIONS, LagOptions, RidgeOptions, SelectionOptions
from pipelines.parallel import Progress, part, slices
from pipelines.stats.one_sample import fdr
from pipelines.stored import Rows

FEWEST_PERMUTATIONS = 100


@dataclass(frozen=True)
class Selection:
    """A value for each electrode."""

    r: Floats  # the maximum over lags
    p: Floats
    q: Floats
    p_fwe: Floats
    selected: Bools
    p_beyond_timing: Floats  # 1 where `p` was too large to test it
    selected_beyond_timing: Bools
    surrogates: Indices  # how many `p` rests on


@dataclass(frozen=True)
class Sampled:
    """Window means at every step between lags, wherever a usable word has a lag."""

    series: Floats  # (electrodes, samples)
    firsts: Indices  # (usable words,) the sample of each one's first lag
    trains: sparse.csr_array  # (samples, lags): the number of words that a sample follows at each lag

    @classmethod
    def of(
        cls,
        power: Rows,
        sfreq: float,
        onsets_s: Floats,
        usable: Bools,
        options: LagOptions,
        threads: int | None = None,
    ) -> "Sampled":
        """One run's. Onsets are rounded to the step."""
        n_lags, timed = len(lag_times(options)), np.isfinite(onsets_s)
        steps = np.round(onsets_s[timed, None] / options.lag_step_s).astype(int) + np.arange(n_lags) - n_lags // 2
        used = np.unique(steps[usable[timed]])
        at_lag_zero = LagOptions(max_lag_s=0, window_s=options.window_s)
        starts, width = window_starts(used * options.lag_step_s, sfreq, at_lag_zero)
        series = window_means(power, starts.T.clip(0, power.shape[1] - width), width, threads)[0]
        word, lag = np.nonzero(np.isin(steps, used))
        trains = sparse.csr_array(
            (np.ones(len(lag)), (np.searchsorted(used, steps[word, lag]), lag)), (len(used), n_lags)
        )
        for own in series:
            standardised(own)
        return cls(series, np.searchsorted(used, steps[usable[timed], 0]), trains)

    @classmethod
    def joined(cls, runs: Sequence["Sampled"]) -> "Sampled":
        """The runs end to end."""
        if len(runs) == 1:
            return runs[0]
        starts = np.cumsum([0, *(run.series.shape[1] for run in runs)])
        firsts = np.concatenate([run.firsts + start for run, start in zip(runs, starts, strict=False)])
        return cls(np.hstack([run.series for run in runs]), firsts, sparse.vstack([run.trains for run in runs], "csr"))

    def beyond_timing(self, electrodes: Bools) -> Floats:
        """What is left of these electrodes' series after least squares on the train of onsets at every lag."""
        design = sparse.hstack([self.trains, np.ones((self.trains.shape[0], 1))], "csr")
        series, solve = self.series[electrodes], np.linalg.pinv((design.T @ design).toarray(), 1e-13, hermitian=True)
        for own in series:
            own -= design @ (solve @ (design.T @ own))
        return series


def check_permutations(permutations: int) -> None:
    """With fewer, no p could pass the correction."""
    if permutations < FEWEST_PERMUTATIONS:
        raise InputError(
            f"{permutations} permutations are too few to select electrodes. Give {FEWEST_PERMUTATIONS} or more; "
            "on the command line, 0 skips the selection."
        )


def select_electrodes(
    power: Floats,
    sfreq: float,
    onsets_s: Floats,
    vectors: Floats,
    permutations: int = ELECTRODE_PERMUTATIONS,
    *,
    seed: int = 0,
    folds: int = RidgeOptions.folds,
    lags: LagOptions = LagOptions(),
    options: SelectionOptions = SelectionOptions(),
    device: str = "cpu",
    threads: int | None = None,
) -> Selection:
    """Test each electrode against phase randomisations of its own power, and again beyond word timing.

    To pool participants, give all their `p` to `fdr`.

    Parameters
    ----------
    power : (n_electrodes, n_samples)
        Words whose windows leave it, or touch a value that is not finite, are left out.
    onsets_s : (n_words,)
    vectors : (n_words, n_dimensions)
        Static word vectors, used as given.
    """
    power, onsets_s, vectors = np.asarray(power), np.asarray(onsets_s, float), np.asarray(vectors)
    if power.ndim != 2 or vectors.ndim != 2 or onsets_s.shape != vectors.shape[:1]:
        raise InputError(
            "power must be (electrodes, samples), onsets_s (words,) and vectors (words, dimensions); "
            f"they are {power.shape}, {onsets_s.shape} and {vectors.shape}."
        )
    missing = np.logical_or.reduce([~np.isfinite(channel) for channel in power])
    usable = usable_words(onsets_s, missing, sfreq, lags)
    if not usable.any():
        raise InputError("No word's lags lie within the power. Onsets must be in seconds.")
    sampled = Sampled.of(
        np.where(missing, 0, power) if missing.any() else power, sfreq, onsets_s, usable, lags, threads
    )
    return select(sampled, on_device(vectors[usable], device), permutations, seed, folds, options, threads)


def select(
    sampled: Sampled,
    vectors: Array,
    permutations: int,
    seed: int,
    folds: int,
    options: SelectionOptions,
    threads: int | None = None,
    progress: Progress | None = None,
    folder: Path | None = None,
) -> Selection:
    """`select_electrodes` on sampled power, with the work done where the usable words' `vectors` are."""
    check_permutations(permutations)
    null = PhaseNull(
        vectors, sampled.firsts, sampled.trains.shape[1], folds, options.selection_components, threads, folder
    )

    def test(series: Floats, progress: Progress | None) -> tuple[Floats, Floats, Indices]:
        """The first round's peaks with the recorded one first, p, and the number of surrogates."""
        peaks = null.peaks(series, 1 + permutations, [seed, 0], True, part(progress, 0, 2))
        r, n = peaks[:, :1], np.full(len(series), permutations)
        reached = (peaks[:, 1:] >= r).sum(axis=1)
        further = options.surrogate_rounds - 1
        for rounds in slices(further, max(1, null.per_series // permutations)):
            if not len(unbeaten := np.flatnonzero((reached == 0) & np.isfinite(r[:, 0]))):
                break
            size, own = rounds.stop - rounds.start, part(part(progress, 1, 2), rounds.start, further)
            more = null.peaks(series[unbeaten], size * permutations, [seed, 1 + rounds.start], False, own)
            for beaten in np.split(more >= r[unbeaten], size, axis=1):
                still = reached[unbeaten] == 0
                reached[unbeaten[still]] = beaten[still].sum(axis=1)
                n[unbeaten[still]] += permutations
        return peaks, np.where(np.isfinite(r[:, 0]), (1 + reached) / (1 + n), np.nan), n

    peaks, p, surrogates = test(sampled.series, part(progress, 0, 2))
    # The recording's own family keeps some of a strong electrode's effect, which would raise the bar for the others.
    r, largest = peaks[:, 0], np.delete(np.fmax.reduce(peaks, axis=0), np.s_[1 : null.family_size(1 + permutations)])
    p_fwe = np.where(np.isfinite(r), (largest >= r[:, None]).mean(axis=1), np.nan)
    beyond = np.where(np.isfinite(r), 1.0, np.nan)
    if (again := p < options.timing_test_p).any():
        beyond[again] = np.maximum(p[again], test(sampled.beyond_timing(again), part(progress, 1, 2))[1])
    q = fdr(p)
    return Selection(r, p, q, p_fwe, q < options.selection_q, beyond, fdr(beyond) < options.selection_q, surrogates)
