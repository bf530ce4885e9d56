"""The fused kernels against reference implementations. CI also runs this with bounds checks."""

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numfeat import images, rica, sparse_filtering
from numfeat._data.passes import Passes
from numfeat._data.rows import Rows, count_blocks
from numfeat._kernels import elementary, simd
from tests import references
from tests.references import assert_agrees

SHAPES = [
    (1, 3, 2),
    (95, 7, 3),
    (96, 8, 8),
    (97, 5, 13),
    (193, 1, 4),
    (20, 61, 9),
    (20, 33, 70),
    (500, 37, 131),
    (9001, 41, 23),
]
TOLERANCES = {"f8": (1e-11, 1e-9), "f4": (2e-6, 2e-4)}


def draw_problem(n, p, q, dtype="f8"):
    random = np.random.default_rng([n, p, q])
    return (random.laplace(size=(n, p)) + 0.3).astype(dtype), random.standard_normal((p, q))


def test_the_largest_shape_has_several_blocks():
    assert count_blocks(*SHAPES[-1]) > 1


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("contrast", references.G)
@pytest.mark.parametrize("shape", [s for s in SHAPES if s[1] > 1], ids=str)
def test_rica(shape, contrast, dtype):
    X, V = draw_problem(*shape, dtype)
    signs = np.where(np.arange(shape[2]) % 3, 1, -1)
    actual = rica.objective(X, 0.02, contrast, signs)(V)
    value, gradient = references.rica(X.astype(float), V, 0.02, contrast, signs)
    value_tol, gradient_tol = TOLERANCES[dtype]
    # Terms of both signs cancel, so float32's rounding is relative to their sizes.
    sizes = abs(references.rica(X.astype(float), V, 0, contrast)[0] / value) if dtype == "f4" else 1
    assert_agrees(actual, (value, gradient), value_tol * max(sizes, 1), gradient_tol)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_sparse_filtering(shape, dtype):
    X, W = draw_problem(*shape, dtype)
    if dtype == "f4":
        # Near z = 0 the slope of sqrt(z^2 + 1e-8) magnifies z's rounding 1e4 times, in any float32
        # code. On this grid X W is exact, so what is left is the kernel's own error.
        X, W = np.rint(64 * X) / 64, np.rint(64 * W) / 64
    expected = references.sparse_filtering(X.astype(float), W, 0.1)
    assert_agrees(sparse_filtering.objective(X, 0.1)(W), expected, *TOLERANCES[dtype])
    F = sparse_filtering.features(X, W)
    assert F.dtype == dtype
    np.testing.assert_allclose(F, references.features(X, W), atol=TOLERANCES[dtype][0])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    n=st.integers(2, 300),
    p=st.integers(2, 40),
    q=st.integers(2, 80),
    power=st.integers(-100, 100),
    offset=st.sampled_from([0, 10]),
    contrast=st.sampled_from(list(references.G)),
)
def test_objectives_at_any_shape_and_scale(n, p, q, power, offset, contrast):
    X, W = draw_problem(n, p, q)
    X = (X + offset) * 10.0**power
    value, gradient = rica.objective(X, 1, contrast)(W)
    expected = references.rica(X, W, 1, contrast)
    assert value == pytest.approx(expected[0], rel=1e-11, abs=1e-15 * q)
    assert abs(gradient - expected[1]).max() <= 1e-9 * abs(expected[1]).max()
    if power < 90:  # Past that the reference's own cubes overflow.
        value, gradient = sparse_filtering.objective(X)(W)
        expected = references.sparse_filtering(X, W)
        assert value == pytest.approx(expected[0], rel=1e-11)
        assert abs(gradient - expected[1]).max() <= 1e-9 * abs(expected[1]).max() + 1e-13 * value


@pytest.mark.parametrize("scale", [1e-6, 1e-4, 1e-2])
def test_every_epsilon_counts(scale):
    X, W = draw_problem(7, 4, 5)
    assert_agrees(
        sparse_filtering.objective(X * scale)(W), references.sparse_filtering(X * scale, W)
    )
    np.testing.assert_allclose(
        sparse_filtering.features(X * scale, W), references.features(X * scale, W), rtol=1e-12
    )
    actual = rica.objective(X * scale, 1, "sqrt")(W * scale)
    assert_agrees(actual, references.rica(X * scale, W * scale, 1, "sqrt"))


def test_a_large_offset_does_not_cancel():
    X, W = draw_problem(300, 6, 4)
    W -= W.mean(axis=0)  # Orthogonal to the offset, so that it must cancel exactly.
    X += 1e5
    assert_agrees(sparse_filtering.objective(X)(W), references.sparse_filtering(X, W), 1e-10, 1e-6)
    V = np.linalg.qr(np.column_stack([np.ones(6), W]))[0] * 1e6
    assert rica.objective(X, 1, "exp")(V)[0] == pytest.approx(
        references.rica(X, V, 1, "exp")[0], 1e-8
    )


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("contrast", references.G)
def test_raw_pixels(dtype, contrast):
    X = np.random.default_rng(0).integers(0, 256, (200, 64)).astype(dtype)
    V = abs(draw_problem(200, 64, 9)[1])
    tolerances = TOLERANCES.get(dtype, ())
    expected = references.rica(X.astype(float), V, 1, contrast)
    assert_agrees(rica.objective(X, 1, contrast)(V), expected, *tolerances)


@pytest.mark.parametrize("offset", [0, 10])
def test_float32_data_whose_squares_overflow_float32(offset):
    X, W = draw_problem(100, 5, 4, "f4")
    X = (X + offset) * 1e25
    assert_agrees(sparse_filtering.objective(X)(W), references.sparse_filtering(X.astype(float), W))


def copy_unaligned(X):
    result = np.ndarray(X.shape, X.dtype, np.zeros(X.nbytes + 1, "u1"), offset=1)
    result[:] = X
    return result


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: np.repeat(X, 2, axis=0)[::2],
        lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
        lambda X: np.broadcast_to(X, X.shape),
        lambda X: X.astype(">f8"),
        copy_unaligned,
    ],
)
def test_layouts_need_no_new_compilation(layout):
    X, W = draw_problem(250, 9, 5)
    results = [module.objective(X)(W) for module in (rica, sparse_filtering)]
    with numba.core.event.install_recorder("numba:compile") as compilations:
        for module, expected in zip((rica, sparse_filtering), results, strict=True):
            assert_agrees(module.objective(layout(X))(W), expected, 1e-13, 1e-12)
    assert not compilations.buffer


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("contrast", ["logcosh", "exp"])
def test_the_sums_for_ica(contrast, order):
    X, W = draw_problem(1001, 7, 5)
    shift, factor = np.arange(7.0), 1 / np.arange(1.0, 8)
    passes = Passes(Rows(np.array(X, order=order)), np.float64, np.stack([shift, factor]))
    M, values, curvatures = passes.sum_contrast(W, contrast, rotation=True)
    Y, slope = (X - shift) * factor @ W, references.SLOPE[contrast]
    np.testing.assert_allclose(M, Y.T @ slope(Y), rtol=1e-11)
    np.testing.assert_allclose(values, references.G[contrast](Y).sum(0), rtol=1e-12)
    np.testing.assert_allclose(curvatures, slope(Y + 1e-30j).imag.sum(0) * 1e30, rtol=1e-10)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("contrast", references.G)
def test_weights_that_are_not_finite_give_a_value_that_is_not(bad, contrast):
    X, W = draw_problem(50, 4, 3)
    W[1, 1] = bad
    assert not np.isfinite(rica.objective(X, 1, contrast)(W)[0])
    assert not np.isfinite(sparse_filtering.objective(X)(W)[0])


@numba.njit
def evaluate_elementary_functions(x, out):
    zero = simd.broadcast_scalar(x, 0, 1)
    for j in range(0, x.shape[1], simd.count_lanes(zero)):
        v = simd.load(x, 0, j, zero)
        s, u = elementary.exp_parts(zero - v)
        simd.store(out, 0, j, s * u + s)
        simd.store(out, 1, j, s * u + (s - 1.0))
        simd.store(out, 2, j, elementary.rsqrt(v))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_exp_and_square_root_are_within_three_ulp_everywhere(dtype):
    info, random = np.finfo(dtype), np.random.default_rng(0)
    full_range = 2.0 ** random.uniform(info.minexp, info.maxexp, 2**18)
    x = np.concatenate([full_range, random.uniform(0, -1.1 * np.log(info.tiny), 2**18)]).astype(
        dtype
    )
    x[:3] = np.nan, info.tiny, info.max
    out = np.empty((3, len(x)), dtype)
    evaluate_elementary_functions(x[None], out)
    assert np.isnan(out[:, 0]).all()
    exact = x[1:].astype(np.longdouble)
    expected_rows = np.exp(-exact), np.expm1(-exact), exact**-0.5
    for actual, reference in zip(out[:, 1:], expected_rows, strict=True):
        normal = abs(reference) >= info.tiny
        ulps = abs(actual - reference)[normal] / np.spacing(abs(reference[normal]).astype(dtype))
        assert ulps.max() < 3
        assert (abs(actual[~normal]) <= info.tiny).all()


@pytest.mark.parametrize("dtype", ["f8", "f4", "u1"])
@pytest.mark.parametrize("pooling", ["mean_abs", "sqrt_squares"])
@pytest.mark.parametrize(
    ("stack", "bank", "stride", "pool"),
    [
        ((1, 1, 1, 1), (1, 1, 1, 1), 1, (1, 1)),
        ((300, 28, 28, 1), (64, 7, 7, 1), 1, (4, 4)),
        ((3, 19, 31, 3), (37, 4, 9, 3), 2, (3, 5)),
        ((2, 12, 40, 2), (5, 12, 33, 2), 1, (1, 8)),
    ],
    ids=str,
)
def test_convolution(stack, bank, stride, pool, pooling, dtype):
    random = np.random.default_rng(0)
    X, filters = random.integers(256, size=stack).astype(dtype), random.standard_normal(bank)
    options = {"stride": stride, "pool": pool, "pooling": pooling, "epsilon": 50.0}
    actual = images.convolve_and_pool(X, filters, **options)
    expected = references.convolve_and_pool(X[:5].astype(float), filters, **options)
    computed_in = "f8" if dtype == "f8" else "f4"
    assert actual.dtype == computed_in
    np.testing.assert_allclose(
        actual[:5], expected, rtol=0, atol=TOLERANCES[computed_in][0] * expected.max()
    )
    np.testing.assert_array_equal(actual[-1:], images.convolve_and_pool(X[-1:], filters, **options))
