"""Generated arrays of any shape, dtype, layout, offset, rank and units, against a plain SVD.

For a longer run, set NUMFEAT_EXAMPLES to the number of examples for each test.
"""

import math
import os
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from numfeat import ICA, LDA, PCA, ZCA, SparseFiltering
from numfeat._pca import truncated
from tests.common import CENTERS, assert_close, center_data, force_lanczos

seeded = settings(
    max_examples=int(os.environ.get("NUMFEAT_EXAMPLES", 150)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
one_of = st.sampled_from
EPS = 2.0**-52
DECADES = {"f8": 100, ">f8": 100, "f4": 25, "i8": 0}
LAYOUTS = [np.ascontiguousarray, np.asfortranarray, lambda X: X.repeat(2, axis=1)[:, ::2]]


class Case(NamedTuple):
    n: int
    p: int
    rank: int
    dtype: str
    layout: int
    offset: float  # In standard deviations.
    unit: float  # From -1 to 1: the smallest unit to the largest that the dtype is tried with.
    spread: int  # The decades by which the columns' units may differ from that.
    decay: int  # The decades from the strongest direction to the weakest.
    constant: bool
    seed: int

    def generate(self, y=None):
        random, max_decades = np.random.default_rng(self.seed), DECADES[self.dtype]
        Z = random.laplace(size=(self.n, self.rank))
        if y is not None:
            Z += 2 * random.standard_normal((y.max() + 1, self.rank))[y]
        X = Z * np.logspace(0, -self.decay, self.rank) @ random.standard_normal((self.rank, self.p))
        if self.constant:
            X[:, random.integers(self.p)] = 0
        X += self.offset * random.standard_normal(self.p)
        decades = self.unit * max_decades + self.spread * random.uniform(-1, 1, self.p)
        X *= 10 ** decades.clip(-max_decades, max_decades) if max_decades else 100
        return LAYOUTS[self.layout](X.astype(self.dtype))


cases = st.builds(
    Case,
    n=st.integers(2, 14) | one_of([40, 70, 200]),
    p=st.integers(1, 12) | one_of([30]),
    rank=st.integers(1, 12) | one_of([40]),
    dtype=one_of(list(DECADES)),
    layout=st.integers(0, 2),
    offset=one_of([0, 1, 1e3, 1e9]),
    unit=st.integers(-10, 10).map(lambda tenths: tenths / 10),
    spread=one_of([0, 0, 1, 3, 8, 100]),
    decay=one_of([0, 0, 2, 5]),
    constant=st.booleans(),
    seed=st.integers(0, 2**16),
)


class Reference:
    """The SVD of the centred data, in the units in which the manual states the rank tolerance."""

    def __init__(self, X, center="feature"):
        n, p = X.shape
        self.machine_epsilon = float(np.finfo("f4" if X.dtype == "f4" else "f8").eps)
        self.X, center_columns = X.astype(float), center in ("feature", "both")
        self.size = abs(self.X).max(axis=0)
        if center_rows := center in ("sample", "both"):
            self.X, self.size = center_data(self.X - self.X[:, :1], "sample"), self.size.max()
        self.divisor, deviations = n - center_columns, center_data(self.X - self.X[0])
        self.A = (deviations if center_columns else self.X) / self.divisor**0.5
        self.deviation = np.linalg.norm(deviations, axis=0) / self.divisor**0.5
        self.relative_tolerance = p * (32 * EPS + 64 * self.machine_epsilon**2)
        squares = self.X.mean(axis=0) ** 2 + self.deviation**2
        noise = (self.machine_epsilon / 2) ** 2 * squares
        if center_rows:
            noise = 4 * (noise.max() + p * EPS**2 * squares.max())
        self.units = np.sqrt(self.deviation**2 + noise / self.relative_tolerance)
        divisors = np.where(self.units > 0, self.units, np.inf)
        P = np.linalg.svd(self.A / divisors, full_matrices=False)[0]
        s = np.linalg.svdvals(self.A / divisors)  # Alone, the small ones come out more accurately.
        # Near the tolerance, or in this SVD's own rounding, either rank is right.
        self.min_rank = (s**2 > 4 * self.relative_tolerance + (10 * EPS * s[0]) ** 2).sum()
        self.max_rank = (s**2 > self.relative_tolerance / 4).sum()
        # A column that stays within two ulps of a constant may be dropped.
        near_constant = (self.A**2).sum(axis=0) < (2 if center_rows else 17) * noise
        if self.A[:, near_constant].any():
            strong = np.linalg.svdvals(self.A * ~near_constant / divisors)
            self.min_rank = min(self.min_rank, (strong**2 > 4 * self.relative_tolerance).sum())
        self.has_clear_rank = 0 < self.min_rank == self.max_rank
        if self.has_clear_rank:
            self.P, self.s = P[:, : self.min_rank], s[: self.min_rank]
            truncation_error = s[self.min_rank :].max(initial=0)
            storage_error = EPS * np.linalg.norm(
                self.size / divisors
            ) + self.machine_epsilon * p**0.5 * max(s[0], 1)
            self.error = (
                1e-9
                + 100 * p * EPS / self.s[-1] ** 2
                + 10 * (truncation_error + storage_error) / self.s[-1]
            )

    def assert_whitened(self, Z):
        """`Z` is the data's left singular vectors, up to a rotation."""
        Z = Z.astype(float) / self.divisor**0.5
        assert abs(Z @ Z.T - self.P @ self.P.T).max() < self.error

    def assert_restored(self, X):
        """Each column is right in its own unit."""
        unit = self.units + abs(self.A).max(axis=0) * self.divisor**0.5
        assert (
            abs(X - self.X) <= 10 * (self.error * unit + self.machine_epsilon * self.size)
        ).all()


def disable_float32_products():
    """They are for large matrices only, and have an accuracy of their own (see test_truncated)."""
    return mock.patch.object(truncated, "fits_float32", lambda _: False)


def fit_with_reference(model, X, mode="fit"):
    """The rows that `model` has learned in this `mode`, and their reference; None if none vary."""
    weights = 1 + np.arange(len(X)) % 3 if mode == "weights" else None
    rows = X if weights is None else X.repeat(weights, axis=0)
    reference = Reference(rows, getattr(model, "center", "feature"))
    try:
        if mode == "batches":
            model.partial_fit(X[1:]).partial_fit(X[:1]).transform(X)
        elif mode == "sparse":
            with force_lanczos(math.inf), disable_float32_products():
                model.fit(scipy.sparse.csc_array(X.astype(X.dtype.newbyteorder("="))))
        elif mode == "lanczos":
            with force_lanczos(), disable_float32_products():
                model.fit(X)
        else:
            model.fit(X, **({} if weights is None else {"sample_weight": weights}))
    except ValueError as error:
        assert "does not vary" in str(error)
        assert not reference.min_rank
        return rows, None
    assert all(np.isfinite(a).all() for a in vars(model).values() if isinstance(a, np.ndarray))
    Z = model.transform(rows)
    assert np.isfinite(Z).all() and np.isfinite(model.inverse_transform(Z)).all()
    if reference.has_clear_rank and getattr(model, "scale", False):
        # Scaling magnifies the rounding of the stored values with the column.
        reference.error += EPS * (reference.size / model.scale_)[model.scale_ != 1].max(initial=0)
    return rows, reference if reference.has_clear_rank else None


modes = one_of(["fit", "fit", "batches", "weights"])


@seeded
@given(
    cases,
    one_of(CENTERS),
    st.booleans(),
    one_of([None, 1, 2, 0.9]),
    modes | one_of(["lanczos", "sparse"]),
)
def test_pca_variances_and_directions(case, center, scale, k, mode):
    model = PCA(k and min(k, case.p), center=center, scale=scale, whiten=True)
    X, reference = fit_with_reference(model, case.generate(), mode)
    if not reference:
        return
    U, S, q = model.components_.T, model.explained_variance_, model.n_components_
    counts_up_to_q = mode in ("lanczos", "sparse") and model.rank_ == q
    assert model.rank_ == reference.min_rank or (counts_up_to_q and q < reference.min_rank)
    assert_close(U.T @ U, np.eye(q), 1e-9)
    assert (np.diff(S) <= 0).all()
    scale = model.scale_ if scale else 1
    A = reference.A / scale
    s = np.linalg.svdvals(A)
    truncation_error = (
        reference.relative_tolerance * ((reference.units / scale) ** 2).sum() / s[0] ** 2
    )
    storage_error = (
        10 * EPS * np.max(reference.size / scale) / s[0] * (center in ("sample", "both"))
    )
    assert_close(S, s[:q] ** 2, 1e-12 + truncation_error + storage_error)
    assert_close(
        model.explained_variance_ratio_,
        s[:q] ** 2 / (s**2).sum(),
        1e-12 + truncation_error + storage_error,
    )
    assert_close(U.T @ A.T @ A @ U, np.diag(s[:q] ** 2), 1e-9 + truncation_error + storage_error)
    Z = model.transform(X)[:, : model.rank_].astype(float)
    assert_close(Z.T @ Z / reference.divisor, np.eye(Z.shape[1]), reference.error)
    if model.rank_ == q == case.p:
        expected = np.log(reference.s * reference.units / scale).sum()
        assert abs(np.log(S).sum() / 2 - expected) < reference.error  # Even the smallest is right.


@seeded
@given(cases, one_of(CENTERS), one_of(["PCA", "scaled", "ZCA"]), modes)
def test_exact_whitening_and_its_inverse(case, center, kind, mode):
    model = ZCA(epsilon=0) if kind == "ZCA" else PCA(whiten=True, scale=kind == "scaled")
    X, reference = fit_with_reference(model.set_params(center=center), case.generate(), mode)
    if reference:
        reference.assert_whitened(model.transform(X))
        reference.assert_restored(model.inverse_transform(model.transform(X)))


@seeded
@given(cases, one_of(CENTERS), one_of([None, 1e-8, 1e-2, 1e3]), modes)
def test_zca_with_an_epsilon_and_its_inverse(case, center, fraction, mode):
    X = case.generate()
    max_variance = np.linalg.norm(Reference(X, center).A, 2) ** 2
    model = ZCA(center=center, epsilon=fraction * max_variance if fraction else "auto")
    X, reference = fit_with_reference(model, X, mode)
    if not reference:
        return
    if not model.epsilon_:  # The columns have mixed units.
        return reference.assert_whitened(model.transform(X))
    P, s, Vt = np.linalg.svd(reference.A, full_matrices=False)
    gain, offset = (1 + max_variance / model.epsilon_) ** 0.5, np.max(reference.size) / s[0]
    truncation_error = (
        reference.relative_tolerance
        * (reference.units.max() / s[0]) ** 2
        * (reference.min_rank < len(s))
    )
    error = (
        1e-9
        + 30 * gain * (reference.machine_epsilon + EPS * (offset + 3 * gain))
        + gain**3 * truncation_error
    )
    Z = model.transform(X)
    assert_close(Z / reference.divisor**0.5, P * (s / np.sqrt(s**2 + model.epsilon_)) @ Vt, error)
    assert_close(model.inverse_transform(Z), reference.X, error)


@seeded
@given(
    cases, one_of(CENTERS), st.booleans(), st.integers(1, 12), one_of(["fit", "weights", "sparse"])
)
def test_sparse_and_randomised_fits_are_exact_when_they_span_the_data(case, center, scale, k, mode):
    X = case._replace(p=min(case.p, k + 10)).generate()
    options = {"n_components": min(k, *X.shape), "center": center, "scale": scale, "whiten": True}
    solver = "exact" if mode == "sparse" else "randomized"
    model, exact = PCA(solver=solver, random_state=0, **options), PCA(**options)
    fit_with_reference(exact, X, "fit" if mode == "sparse" else mode)
    X, reference = fit_with_reference(model, X, mode)
    if reference:
        assert model.rank_ == min(reference.min_rank, model.n_components_)
        S = exact.explained_variance_
        assert_close(model.explained_variance_, S, reference.error)
        Z = model.transform(X)[:, : model.rank_].astype(float)
        assert_close(Z.T @ Z / reference.divisor, np.eye(Z.shape[1]), reference.error)


@pytest.mark.filterwarnings("ignore::numfeat.ConvergenceWarning")
@seeded
@given(cases)
def test_ica_is_a_rotation_of_the_whitened_data(case):
    case = case._replace(n=case.n + 2 * case.p)  # Fewer rows are refused.
    model = ICA(max_iter=5, random_state=0)
    X, reference = fit_with_reference(model, case.generate())
    if reference:
        reference.assert_whitened(model.transform(X) * (1 - 1 / case.n) ** 0.5)
        reference.assert_restored(model.inverse_transform(model.transform(X)))


@seeded
@given(cases, st.integers(2, 4), one_of(["auto", None, 0.3]))
def test_lda_gives_the_posterior_of_the_shrunk_covariance(case, K, shrinkage):
    y = np.arange(case.n + K) % K
    X = case._replace(n=len(y)).generate(y)
    model, reference = LDA(shrinkage=shrinkage), Reference(X)
    nonconstant = reference.deviation > 0
    A = reference.A[:, nonconstant] / reference.units[nonconstant]

    def compute_class_means(A):
        return np.array([A[y == label].mean(axis=0) for label in range(K)])

    try:
        probabilities = model.fit(X, y).predict_proba(X)
    except ValueError as error:
        if "does not vary" in str(error):
            assert not reference.min_rank
        else:
            assert shrinkage is None and "does not exist" in str(error)
            within = np.linalg.svdvals(A - compute_class_means(A)[y])
            assert (
                within**2 > 4 * reference.relative_tolerance
            ).sum() < reference.max_rank or not reference.has_clear_rank
        return
    assert_close(probabilities.sum(axis=1), np.ones(len(y)), 1e-6)
    if (
        not reference.has_clear_rank
        or (reference.deviation < 1e-2 * reference.units)[nonconstant].any()
    ):
        return
    A = A if model.shrinkage_ else reference.P
    means = compute_class_means(A)
    within = (A - means[y]) / (len(y) - K) ** 0.5
    scale = np.maximum(np.linalg.norm(within, axis=0), 1e-4 * A.std(axis=0))
    _, s, Vt = np.linalg.svd(within / scale)
    L = (1 - model.shrinkage_) * np.pad(s, (0, len(Vt) - len(s))) ** 2 + model.shrinkage_
    distances = (((A[:, None] - means) / scale @ Vt.T) ** 2 / L).sum(axis=2)
    expected = softmax(np.log(model.priors_) - distances / 2, axis=1)
    assert abs(probabilities - expected).max() < reference.error * distances.max() / min(L.min(), 1)


@pytest.mark.filterwarnings("ignore::numfeat.ConvergenceWarning")
@seeded
@given(cases, st.booleans(), st.integers(-30, 30))
def test_float32_sparse_features_are_the_float64_ones_rounded(case, standardize, decades):
    X = case._replace(dtype="f4", offset=min(case.offset, 1), n=70).generate()
    try:
        model = SparseFiltering(3, standardize=standardize, max_iter=1, random_state=0).fit(X)
    except ValueError as error:
        assert "The scale of X" in str(error) or "too small" in str(error)
        assert not Reference(X).min_rank if standardize else abs(X).mean() < 1e-2
        return
    W = (model.components_ / (model.scale_ if standardize else 1)).T / model.feature_norms_
    for rows in (X, np.clip(X.astype(float) * 10.0**decades, -3e38, 3e38).astype("f4")):
        T = rows.astype(float) - (model.mean_ if standardize else 0)
        cancellation = (abs(T) @ abs(W)).max(axis=1) / (abs(T @ W).max(axis=1) + 1e-4)
        error = abs(model.transform(rows) - model.transform(rows.astype(float))).max(axis=1)
        assert (error < 1e-5 * (1 + cancellation)).all()
