"""The photometric loss and the four regularisers, as pure functions.

Homographies take a later image to the one before it. The distance between two is the mean L1 distance between the
places to which they take some points, in pixels, because a matrix's raw entries barely see perspective.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from japols_jax.geometry.matrices import inverse, product
from japols_jax.geometry.warping import project, sample, within


def photometric_loss(
    earlier: jax.Array, later: jax.Array, earlier_from_later: jax.Array, knee: float | None = None
) -> jax.Array:
    """The mean of |earlier(H x) - later(x)| over every second row and column where two (h, w) images overlap.

    Both are standardised over the overlap, so that neither exposure nor contrast counts. With a `knee` k, each
    residual r costs k log(1 + r / k), which lets go of vehicles. Images that do not overlap cost 0.
    """
    chex.assert_shape([earlier, later, earlier_from_later], [(None, None), (None, None), (3, 3)])
    fixed = later[::2, ::2]
    y, x = (2 * jax.lax.broadcasted_iota(np.float32, fixed.shape, axis) for axis in range(2))
    x, y = project(earlier_from_later, x, y)
    valid = within(x, y, earlier.shape)
    share = valid / jnp.maximum(valid.sum(), 1)

    def standardised(image: jax.Array) -> jax.Array:
        centred = image - (share * image).sum()
        return centred * jax.lax.rsqrt((share * centred**2).sum() + 1e-5)

    residual = jnp.abs(standardised(sample(earlier[..., None], x, y)[..., 0]) - standardised(fixed))
    return (share * (residual if knee is None else knee * jnp.log1p(residual / knee))).sum()


def photometric_losses(
    earlier: jax.Array, later: jax.Array, earlier_from_later: jax.Array, knee: float | None = None
) -> jax.Array:
    """`photometric_loss` along a leading axis, in a loop: under `vmap`, sampling is several times slower on a CPU."""
    return jax.lax.map(
        lambda pair: photometric_loss(pair[0], pair[1], pair[2], knee), (earlier, later, earlier_from_later)
    )


def _distance(first: jax.Array, second: jax.Array, points: jax.Array) -> jax.Array:
    def moved(matrices: jax.Array) -> jax.Array:
        return jnp.stack(jax.vmap(project, (0, None, None))(matrices.reshape(-1, 3, 3), points[:, 0], points[:, 1]))

    return jnp.abs(moved(first) - moved(second)).sum(0).mean()


def conjugated(homographies: jax.Array, frame_from_patch: jax.Array) -> jax.Array:
    """Homographies between two patches cut from the same place, as homographies between their frames."""
    return product(product(frame_from_patch, homographies), inverse(frame_from_patch))


def spatial_regulariser(homographies: jax.Array, frame_from_patch: jax.Array, points: jax.Array) -> jax.Array:
    """R_p: the mean distance between what any two patches say about one pair of frames.

    Takes (patches, time, 3, 3) homographies, each in its patch's pixels, the (patches, 3, 3) places of two or more
    patches, and (n, 2) points of the frame.
    """
    chex.assert_shape([homographies, points], [(len(frame_from_patch), None, 3, 3), (None, 2)])
    in_frame = conjugated(homographies, frame_from_patch[:, None])
    first, second = np.triu_indices(len(homographies), 1)
    return _distance(in_frame[first], in_frame[second], points)


def scale_regulariser(
    of_patch: jax.Array, of_enlarged: jax.Array, patch_from_enlarged: jax.Array, points: jax.Array
) -> jax.Array:
    """R_s: the distance between the (time, 3, 3) homographies of a patch and of an enlarged part of it.

    `points` are (n, 2) in the patch.
    """
    chex.assert_equal_shape([of_patch, of_enlarged])
    return _distance(of_patch, conjugated(of_enlarged, patch_from_enlarged), points)


def steady_regulariser(homographies: jax.Array, points: jax.Array) -> jax.Array:
    """R_t1: the mean distance between one patch's homography and the next one in time of any patch, itself included.

    Takes (patches, time, 3, 3) homographies, time ≥ 2, or (time, 3, 3) for a single patch. They and the (n, 2)
    `points` are in the frame's pixels: see `conjugated`.
    """
    chex.assert_axis_dimension_gt(homographies, -3, 1)
    by_patch = homographies.reshape(-1, *homographies.shape[-3:])
    first, second = np.indices((len(by_patch), len(by_patch))).reshape(2, -1)
    return _distance(by_patch[first, :-1], by_patch[second, 1:], points)


def chained_regulariser(images: jax.Array, homographies: jax.Array, knee: float | None = None) -> jax.Array:
    """R_t2: the mean photometric loss between all images two or more apart, through the chain of homographies.

    Takes (n + 1, h, w) images and the (n, 3, 3) homographies between them, n ≥ 2. A bias too small to see between
    neighbours adds up along the chain.
    """

    chex.assert_shape(homographies, (len(images) - 1, 3, 3))

    def extend(chain: jax.Array, link: jax.Array) -> tuple[jax.Array, jax.Array]:
        return product(chain, link), product(chain, link)

    identity = jnp.eye(3, dtype=homographies.dtype)
    first_from_image = jnp.concatenate([identity[None], jax.lax.scan(extend, identity, homographies)[1]])
    earlier, later = np.triu_indices(len(images), 2)
    chains = product(inverse(first_from_image)[earlier], first_from_image[later])
    return photometric_losses(images[earlier], images[later], chains, knee).mean()
