"""A class's covariance, factored so as to give Mahalanobis distances."""

from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from srda.stats.rows import Array

_UNPACK_FROM = 6  # queries; for fewer, unpacking the factor costs more than it saves


class Shape(Protocol):
    log_det: float

    def distances(self, centred: Array, shared: Array | None = None) -> Array:
        """Squared distances (n,) of rows (n, d), which it may overwrite.

        `shared` are their distances under the shared covariance, if already known.
        """


class Dense:
    """The inverse of the Cholesky factor, packed: d²/2 numbers."""

    def __init__(self, lower: Array, dtype: DTypeLike) -> None:
        """`lower` is overwritten."""
        self._width = width = len(lower)
        self.variance = float(lower.diagonal().mean())
        scale = float(lower.diagonal().max())  # keeps any features within float32's range
        potrf, trtri, pack, self._unpack = get_lapack_funcs(
            ("potrf", "trtri", "trttp", "tpttr"), dtype=dtype
        )
        self._tpmv, self._trmm = get_blas_funcs(("tpmv", "trmm"), dtype=dtype)
        lower *= 1 / scale if scale > 0 else 0
        factor, failed = potrf(lower.astype(dtype, copy=False), lower=1, clean=0, overwrite_a=1)
        if failed:
            raise np.linalg.LinAlgError("a covariance is singular; raise epsilon or lower alpha")
        self.log_det = float(
            2 * np.log(factor.diagonal(), dtype=float).sum() + width * np.log(scale)
        )
        self._packed = pack(trtri(factor, lower=1, overwrite_c=1)[0], "L")[0]
        self._packed *= scale**-0.5

    def whiten(self, rows: Array, *, transposed: bool = False) -> Array:
        """L⁻¹x, or L⁻ᵀx, for each row x. It may overwrite them."""
        if len(rows) < _UNPACK_FROM:
            for row in rows:
                row[:] = self._tpmv(self._width, self._packed, row, lower=1, trans=transposed)
            return rows
        return self._trmm(1.0, self.square(), rows.T, lower=1, trans_a=transposed, overwrite_b=1).T

    def square(self) -> Array:
        """L⁻¹ (d, d)."""
        return self._unpack(self._width, self._packed, "L")[0]

    def distances(self, centred: Array, shared: Array | None = None) -> Array:
        return squared(self.whiten(centred))


class LowRank:
    """A shared covariance plus RᵀR, inverted by Woodbury's identity: as many numbers as R."""

    def __init__(self, shared: Dense, solved: Array, residuals: Array) -> None:
        """`solved` (m, d) is R times the shared covariance's inverse."""
        self.shared = shared
        core = np.eye(len(residuals), order="F") + product(solved, residuals)
        inner = Dense(core, np.float64)
        self.log_det = shared.log_det + inner.log_det
        (trmm,) = get_blas_funcs(("trmm",), dtype=solved.dtype)
        inverse = inner.whiten(np.eye(len(core))).astype(solved.dtype)
        self._directions = trmm(1.0, inverse, solved.T, side=1).T

    def distances(self, centred: Array, shared: Array | None = None) -> Array:
        shared = self.shared.distances(centred.copy()) if shared is None else shared
        return np.maximum(shared - squared(product(centred, self._directions)), 0)


def product(a: Array, b: Array) -> Array:
    """a bᵀ, on SciPy's BLAS: NumPy has a thread pool of its own, and the two fight."""
    gemm, gemv = get_blas_funcs(("gemm", "gemv"), dtype=a.dtype)
    if len(a) == 1:  # gemm would first repack all of b
        return gemv(1.0, b.T, a[0], trans=1)[None]
    return gemm(1.0, b.T, a.T, trans_a=1).T


def squared(rows: Array) -> Array:
    return np.einsum("nd,nd->n", rows, rows)


def signs(count: int, width: int) -> Array:
    """Random ones and minus ones (count, width), the same on every machine and in every release."""
    bits = np.random.PCG64(1).random_raw((count, width)) >> np.uint64(63)
    return 2 * bits.astype(np.float32) - 1
