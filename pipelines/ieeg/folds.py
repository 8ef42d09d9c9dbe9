"""Contiguous folds of the words, and the principal components of each training set.

In each fold, the standardised training features are X = U diag(sqrt(e)) V'. Every fit needs only e, the targets'
components c = U'y, and the test words' kernel in that basis. There are two ways to them:

- The primal form decomposes X'X. X'X and X'Y are computed once for each test fold, and each training set's
  follow by subtraction.
- The kernel form decomposes XX', for features that have about as many dimensions as training words, or more.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
from array_api_compat import array_namespace, device

from pipelines.arrays import GB
from pipelines.devices import Array, is_on_gpu
from pipelines.errors import InputError
from pipelines.parallel import map_blocks

FEWEST_WORDS_A_FOLD = 3
NEGLIGIBLE = 1e-10
# Dimensions for each training word. Past this the primal form is no faster, and the little that it leaves
# unexplained is lost to rounding.
WIDEST_PRIMAL = 0.8


def fold_slices(n_words: int, folds: int) -> list[slice]:
    """Contiguous test folds; the first ones take the remainder."""
    if folds < 2 or n_words < FEWEST_WORDS_A_FOLD * folds:
        raise InputError(
            f"{n_words} words are too few for {folds} folds. "
            f"There must be two or more folds, of {FEWEST_WORDS_A_FOLD} or more words."
        )
    return [slice(int(fold[0]), int(fold[-1]) + 1) for fold in np.array_split(np.arange(n_words), folds)]


def is_primal(n_words: int, n_dimensions: int, n_folds: int) -> bool:
    """Which form features of this shape take."""
    return n_dimensions < WIDEST_PRIMAL * (n_words - ceil(n_words / n_folds))


def folds_gb(n_words: int, n_dimensions: int, n_folds: int) -> tuple[float, float]:
    """The memory that `Folds` keeps, with the features, and what each thread needs while they are made."""
    rank = n_dimensions if is_primal(n_words, n_dimensions, n_folds) else n_words
    kept = 4 * (2 * n_words * n_dimensions + n_words * rank + n_folds * rank**2) + 8 * rank**2
    return kept / GB, max(40 * rank**2, 12 * n_words * n_dimensions) / GB


@dataclass(frozen=True)
class Fold:
    """One training set's components, from the smallest to the largest."""

    test: slice
    eigenvalues: Array  # (components,)
    project: Array  # the kernel form: U, with zeros for the test words. The primal form: U = [1, X] @ project
    kernel: Array  # (test words, components): X_test X' U, centred. A prediction is kernel @ (c / (e + penalty))

    def leading(self, n: int) -> slice:
        """The largest n components, or as many as the features span."""
        spanned = int((self.eigenvalues > NEGLIGIBLE * self.eigenvalues[-1]).sum())
        return slice(self.eigenvalues.shape[0] - min(n, spanned), None)


class Folds:
    """The features' folds. `weights`, one for each dimension, scale them after they are standardised."""

    def __init__(self, features: Array, n_folds: int, weights: Array = 1.0, threads: int | None = None) -> None:
        xp = array_namespace(features)
        if not xp.all(xp.isfinite(features)):
            raise InputError("The features hold values that are not finite.")
        self.n_words, tests = features.shape[0], fold_slices(features.shape[0], n_folds)
        # A first column of ones makes X'X and X'Y carry the sums that centring needs.
        inputs = xp.ones((self.n_words, 1 + features.shape[1]), dtype=xp.float32, device=device(features))
        mean = xp.sum(features, axis=0, dtype=xp.float64) / self.n_words
        spread = xp.sqrt(sum(xp.sum((features[test] - mean) ** 2, axis=0) for test in tests) / self.n_words)
        for test in tests:
            inputs[test, 1:] = (features[test] - mean) / xp.where(spread > 0, spread, 1.0)

        threads = 1 if is_on_gpu(inputs) else threads
        self._inputs: Array = inputs if is_primal(self.n_words, features.shape[1], n_folds) else None
        if self._inputs is None:
            decompose = _kernel_form(inputs[:, 1:], tests, weights)
        else:
            decompose = _primal_form(inputs, tests, weights)
        self.each = map_blocks(decompose, tests, threads)

    def components(self, y: Array) -> Iterator[Array]:
        """Each fold's c as (targets, components), for y of (words, targets)."""
        if self._inputs is None:
            return (y.T @ fold.project for fold in self.each)
        products = [y[fold.test].T @ self._inputs[fold.test] for fold in self.each]
        total = sum(products)
        return ((total - own) @ fold.project for fold, own in zip(self.each, products, strict=True))

    def basis(self, fold: Fold, kept: slice = slice(None)) -> Array:
        """Columns of a fold's U as (words, components), with zeros for the test words."""
        if self._inputs is None:
            return fold.project[:, kept]
        basis = self._inputs @ fold.project[:, kept]
        basis[fold.test] = 0
        return basis


def _scales(variance: Array, weights: Array) -> Array:
    xp = array_namespace(variance)
    if not xp.any(varies := variance > NEGLIGIBLE):
        raise InputError("The features are the same for every word of a training set.")
    return weights * xp.where(varies, xp.clip(variance, min=NEGLIGIBLE) ** -0.5, 0.0)


def _primal_form(x: Array, tests: list[slice], weights: Array) -> Callable[[slice], Fold]:
    xp = array_namespace(x)

    def gram_of(test: slice) -> Array:
        rows = xp.astype(x[test], xp.float64)
        return rows.T @ rows

    whole = sum(map(gram_of, tests))

    def decompose(test: slice) -> Fold:
        gram = whole - gram_of(test)
        n, mean = gram[0, 0], gram[0, 1:] / gram[0, 0]
        covariance = gram[1:, 1:] - n * mean[:, None] * mean
        scale = _scales(xp.linalg.diagonal(covariance) / n, weights)
        eigenvalues, vectors = xp.linalg.eigh(covariance * scale[:, None] * scale)
        kept = eigenvalues > NEGLIGIBLE * eigenvalues[-1]
        project = vectors[:, kept] * scale[:, None] / xp.sqrt(eigenvalues := eigenvalues[kept])
        project = xp.astype(xp.concat([-mean[None] @ project, project]), xp.float32)
        centred = x[test] - xp.mean(x[test], axis=0)
        return Fold(test, eigenvalues, project, centred @ project * xp.astype(eigenvalues, xp.float32))

    return decompose


def _kernel_form(x: Array, tests: list[slice], weights: Array) -> Callable[[slice], Fold]:
    xp = array_namespace(x)
    moments = {
        test.start: xp.stack([xp.sum(xp.astype(x[test], xp.float64) ** p, axis=0) for p in (1, 2)]) for test in tests
    }

    def kernels(test: slice) -> tuple[Array, Array]:
        n = x.shape[0] - x[test].shape[0]
        mean, square = (sum(moments.values()) - moments[test.start]) / n
        scale = _scales(square - mean**2, weights)
        training = xp.astype(xp.concat([x[: test.start], x[test.stop :]]), xp.float64)
        training -= mean
        training *= scale
        return training @ training.T, (x[test] - moments[test.start][0] / x[test].shape[0]) * scale @ training.T

    def decompose(test: slice) -> Fold:
        within, across = kernels(test)
        # Adding a constant makes the mean the largest component, which tells it from others that are not spanned.
        within += 2 * xp.mean(xp.linalg.diagonal(within))
        eigenvalues, vectors = xp.linalg.eigh(within)
        basis = xp.astype(vectors[:, :-1], xp.float32)
        kernel = xp.astype(across @ vectors[:, :-1], xp.float32)
        project = xp.concat([basis[: test.start], xp.zeros_like(kernel), basis[test.start :]])
        return Fold(test, xp.clip(eigenvalues[:-1], min=0.0), project, kernel)

    return decompose
