"""A covariance, stored as its p x p matrix or, for wide data, as its centred rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numfeat._validation.arrays import Array


@dataclass
class Covariance:
    """`matrix` itself, or ``matrix' matrix`` where the data is too `wide` for a p x p matrix.

    For tall data, `gram` is `matrix`, and `compute_coefficients`, `expand`, `project` and
    `compute_directions` return their argument.

    Wide data is decomposed through `gram`, its n x n Gram matrix. A direction is then represented
    as a combination of the n rows, and `project` and `expand` replace products with it.
    """

    matrix: Array
    wide: bool = False

    @cached_property
    def variances(self) -> Array:
        A = self.matrix
        return np.einsum("ij,ij->j", A, A) if self.wide else A.diagonal()

    @cached_property
    def gram(self) -> Array:
        """A square matrix with the covariance's nonzero eigenvalues."""
        A = self.matrix
        return (A @ A.T).astype(np.float64, copy=False) if self.wide else A

    def compute_coefficients(self, U: Array, S: Array) -> Array:
        """The eigenvectors `U` of `gram`, scaled by their `S` to `expand` to unit length."""
        return U / np.sqrt(S) if self.wide else U

    def expand(self, coefficients: Array) -> Array:
        """The directions (p x k) that the columns of `coefficients` represent."""
        if not self.wide:
            return coefficients
        A = self.matrix  # It may be float32, and is then too large to convert.
        return (coefficients.T.astype(A.dtype, copy=False) @ A).T.astype(np.float64, copy=False)

    def project(self, X: Array) -> Array:
        """Rows `X` in the form for which ``project(X) @ C`` is ``X @ expand(C)``."""
        return X @ self.matrix.T if self.wide else X

    def compute_directions(self, U: Array, S: Array) -> Array:
        """The covariance's eigenvectors (p x k), from the eigenpairs `U` and `S` of `gram`."""
        return self.expand(self.compute_coefficients(U, S))

    def shrink(self, gamma: float) -> Array:
        """The p x p matrix, with the fraction `gamma` of it moved onto its diagonal."""
        sigma = (1 - gamma) * (self.matrix.T @ self.matrix if self.wide else self.matrix)
        np.fill_diagonal(sigma, self.variances)
        return sigma

    def divide(self, divisor: float) -> "Covariance":
        return Covariance(self.matrix / (divisor**0.5 if self.wide else divisor), self.wide)

    def rescale(self, scale: Array) -> "Covariance":
        """The covariance after dividing each column by its `scale`."""
        A = self.matrix / scale
        return Covariance(A if self.wide else A / scale[:, None], self.wide)

    def select_columns(self, columns: Array) -> "Covariance":
        """The covariance of the `columns` that are True."""
        if columns.all():
            return self
        A = self.matrix
        return Covariance(A[:, columns] if self.wide else A[columns][:, columns], self.wide)

    def add_mean(self, mean: Array | None) -> "Covariance":
        """The second moments of data that still has this `mean` in it."""
        if mean is None:
            return self
        A = self.matrix
        return Covariance(
            np.vstack([A, mean]) if self.wide else A + np.outer(mean, mean), self.wide
        )
