"""t-GRASTA (He, Zhang, Balzano and Tao), the baseline that aligns frames while it learns one subspace of the scene.

This is the batch form. For each frame, ADMM solves min |e|₁ subject to frame∘τ + J Δτ = U w + e, and U takes one step
along a geodesic of the Grassmannian. To be fair to it on a shaking camera, it also gets colour, homographies, a
coarse-to-fine schedule and a canvas with a margin, whose unseen pixels count as missing data.
"""

from dataclasses import dataclass
from functools import partial

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from japols_jax.geometry.homography import Shape, centre, resizing, translation
from japols_jax.geometry.lie import sl3_exp
from japols_jax.geometry.warping import sample, source_points, within
from japols_jax.imaging.resampling import resample, resize

_COARSEST_SIDE = 20
_ADMM_STEPS = 12
_ADMM_PENALTY, _ADMM_GROWTH = 5.0, 1.5
_FIRST_ANGLE, _LAST_ANGLE = 0.05, 0.003


@dataclass(frozen=True)
class GrastaConfig:
    rank: int = 5
    """The dimension of the subspace."""
    width: int = 320
    """The greatest width at which frames are modelled."""
    margin: float = 0.1
    """The canvas's border on each side, as a share of the frame."""
    passes: int = 3
    """Passes over the clip at the finest level. Each coarser level gets two more."""
    threshold: float = 0.1
    """The RMS difference over RGB in [0, 1] that makes a pixel foreground."""
    seed: int = 0
    """For the subspace's start and the order of the frames."""


def _unit_from_pixels(shape: Shape) -> np.ndarray:
    return np.diag([2 / shape[1], 2 / shape[1], 1]) @ translation(*-centre(shape))


def _linearised(
    frame: jax.Array, frame_from_canvas: jax.Array, canvas: Shape
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The warped frame (d,), its (8, d) Jacobian by a motion in unit coordinates, and what is seen (d,)."""
    x, y = source_points(frame_from_canvas, canvas)
    warped = sample(frame, x, y) / 255
    down, across = (slope * canvas[1] / 2 for slope in jnp.gradient(warped, axis=(0, 1)))
    u, v = (axis[..., None] for axis in source_points(jnp.asarray(_unit_from_pixels(canvas), "float32"), canvas))
    outwards = across * u + down * v
    columns = [
        across * u + outwards,
        across * v,
        across,
        down * u,
        down * v + outwards,
        down,
        -outwards * u,
        -outwards * v,
    ]
    seen = jnp.broadcast_to(within(x, y, frame.shape)[..., None], warped.shape)
    return warped.ravel(), jnp.stack(columns).reshape(8, -1), seen.ravel()


def _least_absolute(design: jax.Array, target: jax.Array) -> tuple[jax.Array, jax.Array]:
    """ADMM for min |e|₁ subject to target = coefficients · design + e. Returns the coefficients and the dual vector."""
    gram = design @ design.T
    scale = jax.lax.rsqrt(jnp.diag(gram) + 1e-6)
    solver = scale[:, None] * jnp.linalg.inv(scale[:, None] * gram * scale + 1e-4 * jnp.eye(len(gram))) * scale

    def step(state: tuple[jax.Array, ...], penalty: jax.Array) -> tuple[tuple[jax.Array, ...], None]:
        coefficients, slack, dual = state
        coefficients += solver @ (design @ (slack + dual / penalty))
        residual = target - coefficients @ design
        updated = jnp.clip(dual + penalty * residual, -1, 1)
        return (coefficients, (updated - dual) / penalty, updated), None

    start = jnp.zeros(len(design)), target, jnp.zeros_like(target)
    (coefficients, _, dual), _ = jax.lax.scan(step, start, _ADMM_PENALTY * _ADMM_GROWTH ** jnp.arange(_ADMM_STEPS))
    return coefficients, dual


@partial(jax.jit, static_argnames="canvas")
def _visit(
    basis: jax.Array, frame: jax.Array, frame_from_canvas: jax.Array, angle: float, canvas: Shape
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Fit one frame. Returns the (k, d) basis turned by `angle`, the frame's Δτ as a matrix, and its RMS error."""
    warped, jacobian, seen = _linearised(frame, frame_from_canvas, canvas)
    coefficients, dual = _least_absolute(jnp.concatenate([basis, -jacobian]) * seen, warped * seen)
    weights, motion = coefficients[:-8], coefficients[-8:]
    background, length = weights @ basis, jnp.linalg.norm(weights) + 1e-12
    descent = dual - (basis @ dual) @ basis
    turn = (jnp.cos(angle) - 1) * background / length + jnp.sin(angle) * descent / (jnp.linalg.norm(descent) + 1e-12)
    error = jnp.sqrt((((warped - background) * seen) ** 2).reshape(*canvas, 3).mean(-1))
    return basis + jnp.outer(weights / length, turn), sl3_exp(motion), error


def _orthonormal(images: np.ndarray) -> np.ndarray:
    return np.linalg.qr(images.reshape(len(images), -1).T)[0].T.astype(np.float32)


def t_grasta(frames: np.ndarray, config: GrastaConfig = GrastaConfig()) -> np.ndarray:
    """(n, H, W) bool foreground masks for (n, H, W, 3) uint8 frames from a camera that stays on one view."""
    if frames.ndim != 4 or frames.shape[-1] != 3 or frames.dtype != np.uint8:
        raise ValueError(f"frames must be uint8 of shape (n, height, width, 3), not {frames.dtype} {frames.shape}")
    random, full = np.random.default_rng(config.seed), frames.shape[1:3]
    finest = np.array(full) * min(1, config.width / full[1])
    levels = max(1, int(np.log2(finest.min() / _COARSEST_SIDE)) + 1)
    # Poses are kept from the input frame's pixels to the same pixels plus the margin, whatever the level.
    border = np.round(config.margin * np.array(full)).astype(int)
    padded = tuple(np.array(full) + 2 * border)
    poses = np.tile(translation(*-border[::-1]), (len(frames), 1, 1))
    mean = resample(frames.mean(0, np.float32), poses[0], padded)
    pictures = [mean, *random.standard_normal((config.rank - 1, _COARSEST_SIDE, _COARSEST_SIDE, 3), np.float32)]
    masks = np.zeros(frames.shape[:3], bool)

    for level in reversed(range(levels)):
        shape, canvas = (tuple(round(side * finest[1] / full[1] / 2**level) for side in s) for s in (full, padded))
        small = [resize(frame, shape) for frame in frames]
        basis = _orthonormal(np.stack([resize(picture, canvas) for picture in pictures]))
        unit_from_padded = _unit_from_pixels(canvas) @ resizing(padded, canvas)
        order = np.concatenate([random.permutation(len(frames)) for _ in range(config.passes + 2 * level)])
        for visit, (index, angle) in enumerate(
            zip(order, np.geomspace(_FIRST_ANGLE, _LAST_ANGLE, len(order)), strict=True)
        ):
            frame_from_canvas = resizing(full, shape) @ poses[index] @ resizing(canvas, padded)
            basis, motion, error = _visit(basis, small[index], frame_from_canvas, angle, canvas)
            poses[index] = poses[index] @ np.linalg.inv(unit_from_padded) @ np.asarray(motion) @ unit_from_padded
            if level == 0 and visit >= len(order) - len(frames):
                canvas_from_frame = resizing(padded, canvas) @ np.linalg.inv(poses[index])
                smooth = cv2.GaussianBlur(np.asarray(error), (0, 0), 1)
                masks[index] = resample(smooth, canvas_from_frame, full, extend=False) > config.threshold
        pictures = list(np.asarray(basis).reshape(-1, *canvas, 3))
    return masks
