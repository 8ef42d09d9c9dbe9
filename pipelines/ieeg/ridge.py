"""Cross-validated ridge regression, with a penalty for each target.

Written against the array API, so the arrays' own library does the work.

In each fold, the standardised training features have the decomposition U diag(sqrt(e)) V'. With c = U'y,
the fit under penalty a keeps the share e / (e + a) of each c, so every penalty's generalised
cross-validation (GCV) score is a weighted sum of c ** 2. X'X and X'Y are computed once for each test fold,
and each training set's follow by subtraction.

GCV divides the residual sum of squares by (trace((I - H) S) / trace(S)) ** 2, for the fit's hat matrix H and
the noise's covariance S. Plain GCV takes S = I. But neighbouring words share both context and noise, which
plain GCV mistakes for signal, so it penalises too little. Here S has the target's own variance at each
timescale. On white noise the two agree.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj

from pipelines.errors import InputError
from pipelines.ieeg.timescales import energies, haar_details, n_octaves, with_rest
from pipelines.options import RidgeOptions
from pipelines.parallel import Progress, map_blocks, slices

Array = Any
TARGETS_A_BLOCK = 512
FEWEST_WORDS_A_FOLD = 3


@dataclass(frozen=True)
class Scores:
    """How well each fold predicts each target, as (folds, targets). NaN for a constant target."""

    r: Array  # in the test fold
    gcv: Array  # the share of variance that GCV expects to explain, from the training folds alone


def encode(features: Array, targets: Array, folds: int = RidgeOptions.folds, *, threads: int | None = None) -> Array:
    """Predict the targets from the features, and score the predictions in contiguous held-out folds.

    Parameters
    ----------
    features : (n_words, n_dimensions)
    targets : (n_words, n_targets)

    Returns
    -------
    (n_folds, n_targets)
        Pearson r.
    """
    features, targets = (x if is_array_api_obj(x) else np.asarray(x) for x in (features, targets))
    return cross_validate(features, targets, replace(RidgeOptions(), folds=folds), threads).r


def fold_slices(n_words: int, folds: int) -> list[slice]:
    """Contiguous test folds; the first ones take the remainder."""
    if folds < 2 or n_words < FEWEST_WORDS_A_FOLD * folds:
        raise InputError(
            f"{n_words} words are too few for {folds} folds. "
            f"There must be two or more folds, of {FEWEST_WORDS_A_FOLD} or more words."
        )
    return [slice(int(fold[0]), int(fold[-1]) + 1) for fold in np.array_split(np.arange(n_words), folds)]


def cross_validate(
    features: Array,
    targets: Array,
    options: RidgeOptions = RidgeOptions(),
    threads: int | None = None,
    progress: Progress | None = None,
) -> Scores:
    """Like `encode`, with each fold's own estimate of its fit."""
    xp = array_namespace(features, targets)
    if features.ndim != 2 or targets.ndim != 2 or features.shape[0] != targets.shape[0]:
        raise InputError(
            "features must be (words, dimensions) and targets (words, targets); "
            f"they are {tuple(features.shape)} and {tuple(targets.shape)}."
        )
    if not xp.all(xp.isfinite(features)):
        raise InputError("The features hold values that are not finite.")
    tests = fold_slices(features.shape[0], options.folds)
    penalties = np.geomspace(options.min_penalty, options.max_penalty, options.penalties)

    # A first column of ones makes X'X and X'Y carry the sums that centring needs.
    x = xp.astype(features, xp.float64)
    x = x - xp.mean(x, axis=0)
    spread = xp.std(x, axis=0)
    x = xp.concat([xp.ones_like(x[:, :1]), x / xp.where(spread > 0, spread, 1.0)], axis=1)
    gram = x.T @ x
    single, octaves = xp.astype(x, xp.float32), n_octaves(tests[-1].stop - tests[-1].start)
    details = [haar_details(single[test, 1:], octaves) for test in tests]

    def prepare(fold: int) -> _Fold:
        training = [xp.concat(octave) for octave in zip(*details[:fold], *details[fold + 1 :], strict=True)]
        return _Fold(x[tests[fold]], gram, training, xp.asarray(penalties, device=device(x)))

    folds = map_blocks(prepare, range(len(tests)), threads)

    def score_block(block: slice) -> Array:
        y = targets[:, block] - targets[:1, block]  # exactly zero for a constant target
        y = xp.astype(y, xp.float32, copy=False)
        y -= xp.mean(y, axis=0)
        products = [y[test].T @ single[test] for test in tests]
        squares = [energies([y[test], *haar_details(y[test], octaves)]) for test in tests]
        all_products, all_squares = sum(products), sum(squares)
        with np.errstate(invalid="ignore", divide="ignore"):
            scores = [
                fold.score(all_products - own_products, all_squares - own_squares, y[test])
                for fold, test, own_products, own_squares in zip(folds, tests, products, squares, strict=True)
            ]
        return xp.stack(scores, axis=1)

    blocks = map_blocks(score_block, slices(targets.shape[1], TARGETS_A_BLOCK), threads, progress)
    return Scores(*xp.concat(blocks, axis=2))


class _Fold:
    """What one fold's fit needs that does not depend on the targets."""

    def __init__(self, x_test: Array, gram: Array, details: list[Array], penalties: Array) -> None:
        xp = array_namespace(gram)
        gram = gram - x_test.T @ x_test
        self.n = round(float(gram[0, 0]))
        mean = gram[0, 1:] / self.n
        covariance = gram[1:, 1:] - self.n * mean[:, None] * mean
        variance = xp.linalg.diagonal(covariance) / self.n
        scale = xp.where(variance > 1e-10, xp.clip(variance, min=1e-10) ** -0.5, 0.0)
        eigenvalues, vectors = xp.linalg.eigh(covariance * scale[:, None] * scale)
        kept = eigenvalues > 1e-10 * eigenvalues[-1]
        eigenvalues = eigenvalues[kept]
        to_components = vectors[:, kept] * scale[:, None] / xp.sqrt(eigenvalues)
        shares = eigenvalues / (eigenvalues + penalties[:, None])

        self.interpolates = eigenvalues.shape[0] >= self.n - 1
        self.project = xp.astype(xp.concat([-mean[None] @ to_components, to_components]), xp.float32)
        self.test = xp.astype(x_test[:, 1:] - xp.mean(x_test[:, 1:], axis=0), xp.float32) @ self.project[1:]
        self.shares = xp.astype(shares, xp.float32)
        removed = xp.astype(1 - shares, xp.float32)
        self.unexplained = (removed**2).T

        # The share of each timescale's degrees of freedom that each penalty leaves to the residuals.
        counts = [octave.shape[0] for octave in details]
        sizes = xp.asarray([*counts, self.n - 1 - sum(counts)], dtype=xp.float32, device=device(gram))
        inside = with_rest(energies([octave @ self.project[1:] for octave in details]), 1.0)
        outside = xp.clip(sizes - xp.sum(inside, axis=0), min=0.0) * (not self.interpolates)
        self.left_free = ((removed @ inside + outside) / xp.clip(sizes, min=1.0)).T

    def score(self, products: Array, squares: Array, y_test: Array) -> Array:
        """(r, GCV) for each target, from the training set's Y'X and its sums of squares: in all, then by octave."""
        xp = array_namespace(products)
        components = products @ self.project
        total = squares[:, 0] - products[:, 0] ** 2 / self.n
        freedom = with_rest(squares[:, 1:], total) @ self.left_free / total[:, None]
        energy = components * components
        # What lies outside the features' span is exactly zero where they span everything.
        outside = xp.clip(total - xp.sum(energy, axis=1), min=0.0) * (not self.interpolates)
        errors = (energy @ self.unexplained + outside[:, None]) / freedom**2
        components *= xp.take(self.shares, xp.argmin(errors, axis=1), axis=0)
        predicted = self.test @ components.T  # of zero mean, since `test` is centred

        y_test = y_test - xp.mean(y_test, axis=0)
        covariance, first, second = (
            xp.einsum("wt,wt->t", a, b) for a, b in ((predicted, y_test), (predicted,) * 2, (y_test,) * 2)
        )
        return xp.stack([covariance / (xp.sqrt(first) * xp.sqrt(second)), 1 - xp.min(errors, axis=1) / total])
