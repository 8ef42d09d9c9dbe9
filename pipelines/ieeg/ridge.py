"""Cross-validated ridge regression, with a penalty for each target.

Written against the array API, so the arrays' own library does the work.

In the terms of `folds`, the fit under penalty a keeps the share e / (e + a) of each component c, so every
penalty's generalised cross-validation (GCV) score is a weighted sum of c ** 2. Least squares on principal
components is the same fit, on the largest components alone and with no penalty.

GCV divides the residual sum of squares by (trace((I - H) S) / trace(S)) ** 2, for the fit's hat matrix H and
the noise's covariance S. Plain GCV takes S = I. But neighbouring words share both context and noise, which
plain GCV mistakes for signal, so it penalises too little. Here S has the target's own variance at each
timescale. On white noise the two agree.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj

from pipelines.arrays import Floats
from pipelines.devices import Array, is_on_gpu
from pipelines.errors import InputError
from pipelines.ieeg.folds import Fold, Folds
from pipelines.ieeg.timescales import energies, haar_details, n_octaves, with_rest
from pipelines.options import RidgeOptions
from pipelines.parallel import Progress, map_blocks, slices

TARGETS_A_BLOCK, VALUES_A_BLOCK, VALUES_A_GPU_BLOCK = 512, 2**23, 2**28
TIE = 1e-5  # GCV scores this close differ by rounding


Targets = Sequence[Callable[[], Array]]
"""Blocks of (words, targets), each made when it is needed."""


@dataclass(frozen=True)
class Scores:
    """How well each fold predicts each target, as (folds, targets). NaN for a constant target."""

    r: Array  # in the test fold
    gcv: Array  # the share of variance that GCV expects to explain, from the training folds alone

    def or_better(self, other: "Scores") -> "Scores":
        """For each fold and target, the scores of the fit that the training folds prefer."""
        xp, better = array_namespace(self.r), other.gcv > self.gcv + TIE
        return Scores(xp.where(better, other.r, self.r), xp.where(better, other.gcv, self.gcv))


def encode(
    features: Array,
    targets: Array,
    folds: int = RidgeOptions.folds,
    *,
    components: int | None = None,
    threads: int | None = None,
) -> Array:
    """Predict the targets from the features, and score the predictions in contiguous held-out folds.

    Parameters
    ----------
    features : (n_words, n_dimensions)
    targets : (n_words, n_targets)
        Both in NumPy, or both in torch on one device.
    components
        In place of ridge, fit least squares to this many principal components of each training set.

    Returns
    -------
    (n_folds, n_targets)
        Pearson r.
    """
    features, targets = (x if is_array_api_obj(x) else np.asarray(x) for x in (features, targets))
    if features.ndim != 2 or targets.ndim != 2 or features.shape[0] != targets.shape[0]:
        raise InputError(
            "features must be (words, dimensions) and targets (words, targets); "
            f"they are {tuple(features.shape)} and {tuple(targets.shape)}."
        )
    if components is not None and components < 1:
        raise InputError("components must be 1 or more.")
    return cross_validate(features, in_blocks(targets), RidgeOptions(folds=folds), [components], threads=threads)[0].r


def block_size(n_words: int, on_gpu: bool) -> int:
    """How many targets to fit at once."""
    return max(1, VALUES_A_GPU_BLOCK // n_words if on_gpu else min(TARGETS_A_BLOCK, VALUES_A_BLOCK // n_words))


def in_blocks(targets: Array) -> Targets:
    """From (words, targets)."""
    blocks = slices(targets.shape[1], block_size(max(1, targets.shape[0]), is_on_gpu(targets)))
    return [partial(targets.__getitem__, (slice(None), block)) for block in blocks]


def cross_validate(
    features: Array,
    targets: Targets,
    options: RidgeOptions = RidgeOptions(),
    components: Sequence[int | None] = (None,),
    *,
    weights: Array = 1.0,
    threads: int | None = None,
    decomposing: int | None = None,
    progress: Progress | None = None,
) -> list[Scores]:
    """Like `encode`, for each of `components` in one pass, and with each fold's own estimate of its fit.

    `decomposing` is the number of folds to decompose at once, if memory allows fewer than `threads`.
    """
    xp = array_namespace(features)
    threads, decomposing = (1, 1) if is_on_gpu(features) else (threads, decomposing or threads)
    folds = Folds(features, options.folds, weights, decomposing)
    tests = [fold.test for fold in folds.each]
    octaves = n_octaves(tests[-1].stop - tests[-1].start)
    penalties = np.geomspace(options.min_penalty, options.max_penalty, options.penalties)

    def prepare(fold: Fold) -> list[_Fit]:
        basis, training = folds.basis(fold), [test for test in tests if test != fold.test]
        inside = with_rest(sum(energies(haar_details(basis[part], octaves)) for part in training), 1.0)
        sizes = [sum((part.stop - part.start) >> octave for part in training) for octave in range(1, octaves + 1)]
        sizes.append(folds.n_words - fold.kernel.shape[0] - 1 - sum(sizes))
        ways = [(fold.leading(n), np.zeros(1)) if n else (slice(None), penalties) for n in components]
        return [_Fit(fold, kept, own, inside[kept], sizes) for kept, own in ways]

    fits = map_blocks(prepare, folds.each, decomposing)

    def score_block(block: Callable[[], Array]) -> Array:
        y = block()
        y = xp.astype(y - y[:1], xp.float32, copy=False)  # exactly zero for a constant target
        y -= xp.mean(y, axis=0)
        squares = [energies([y[test], *haar_details(y[test], octaves)]) for test in tests]
        all_squares, scores = sum(squares), []
        for own_fits, test, own_squares, c in zip(fits, tests, squares, folds.components(y), strict=True):
            training, sums, n_test = all_squares - own_squares, xp.sum(y[test], axis=0), test.stop - test.start
            total = training[:, 0] - sums**2 / (folds.n_words - n_test)  # since y sums to zero over all words
            by_timescale, y_test = with_rest(training[:, 1:], total), y[test] - sums / n_test
            with np.errstate(invalid="ignore", divide="ignore"):
                scores.append(xp.stack([fit.score(c, total, by_timescale, y_test) for fit in own_fits]))
        return xp.stack(scores, axis=2)

    blocks = map_blocks(score_block, targets, threads, progress)
    return [Scores(*scores) for scores in xp.concat(blocks, axis=3)]


class _Fit:
    """What one fold's fit needs that does not depend on the targets.

    `inside` is the share of each kept component at each timescale, and `sizes` each timescale's degrees of freedom.
    """

    def __init__(self, fold: Fold, kept: slice, penalties: Floats, inside: Array, sizes: list[int]) -> None:
        xp, eigenvalues = array_namespace(inside), fold.eigenvalues[kept]
        penalty = xp.asarray(penalties, device=device(inside))[:, None]
        self.kept, self.kernel = kept, fold.kernel[:, kept]
        self.interpolates = eigenvalues.shape[0] >= sum(sizes)
        self.gains = xp.astype(1 / (eigenvalues + penalty), xp.float32)
        removed = xp.astype(penalty / (eigenvalues + penalty), xp.float32)
        self.unexplained = (removed**2).T

        # The share of each timescale's degrees of freedom that each penalty leaves to the residuals.
        size = xp.asarray(sizes, dtype=xp.float32, device=device(inside))
        outside = xp.clip(size - xp.sum(inside, axis=0), min=0.0) * (not self.interpolates)
        self.left_free = ((removed @ inside + outside) / xp.clip(size, min=1.0)).T

    def score(self, components: Array, total: Array, by_timescale: Array, y_test: Array) -> Array:
        """(r, GCV) for each target, from the training set's c and sums of squares, and the centred test targets."""
        xp, components = array_namespace(components), components[:, self.kept]
        freedom = by_timescale @ self.left_free / total[:, None]
        energy = components * components
        # What lies outside the features' span is exactly zero where they span everything.
        outside = xp.clip(total - xp.sum(energy, axis=1), min=0.0) * (not self.interpolates)
        errors = (energy @ self.unexplained + outside[:, None]) / freedom**2
        coefficients = xp.take(self.gains, xp.argmin(errors, axis=1), axis=0)
        coefficients *= components
        predicted = self.kernel @ coefficients.T  # of zero mean, since the kernel is centred

        covariance, first, second = (
            xp.einsum("wt,wt->t", a, b) for a, b in ((predicted, y_test), (predicted,) * 2, (y_test,) * 2)
        )
        return xp.stack([covariance / (xp.sqrt(first) * xp.sqrt(second)), 1 - xp.min(errors, axis=1) / total])
