import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxstab.learners.gradient.small_products import fusing_small_products


@pytest.mark.parametrize(
    ("left", "right", "axes", "order"),
    [
        ((3,), (3,), (0, 0), ()),
        ((2, 3), (3,), (1, 0), (0,)),
        ((3, 2), (3, 4), (0, 0), (1, 0)),
        ((2, 3), (4, 3), (1, 1), (1, 0)),
        ((2, 3, 5), (4, 3, 6), (1, 1), (2, 0, 3, 1)),
    ],
)
def test_a_product_and_its_transpose_keep_their_values(left, right, axes, order):
    def products(a, b):
        product = jnp.tensordot(a, b, axes)
        return product, product.transpose(order)

    rng = np.random.default_rng(0)
    a, b = (np.float32(rng.normal(size=shape)) for shape in (left, right))
    rewritten, expected = jax.jit(fusing_small_products(products)), np.tensordot(a, b, axes)
    assert "dot_general" not in rewritten.lower(a, b).as_text()
    product, transposed = rewritten(a, b)
    np.testing.assert_allclose(product, expected, atol=1e-6)
    np.testing.assert_allclose(transposed, expected.transpose(order), atol=1e-6)


def test_a_models_own_derivative_is_kept():
    @jax.custom_jvp
    def doubled_slope(w):
        return w @ w

    doubled_slope.defjvps(lambda tangent, _, w: 4 * w @ tangent)
    slope = jax.grad(fusing_small_products(lambda w: doubled_slope(w) + w @ w))(jnp.ones(2))
    np.testing.assert_array_equal(slope, [6, 6])
