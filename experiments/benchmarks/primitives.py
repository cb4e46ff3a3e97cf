"""Every public primitive, small and large, beside SciPy, OpenCV, NumPy, dm_pix or GTSAM."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from typing import Any

import cv2
import jax
import numpy as np
import scipy.linalg

from experiments.benchmarks import se_sync_peer
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.numpy_tga import numpy_tga, step
from experiments.benchmarks.timing import Peer, Row, compare
from japols_jax.alignment.joint import align_jointly
from japols_jax.alignment.loss import HUBER_DELTA, alignment_loss
from japols_jax.alignment.se_sync import se_sync
from japols_jax.geometry import lie
from japols_jax.geometry.homography import Shape, corners, transform_points, translation
from japols_jax.geometry.warping import warp
from japols_jax.imaging.resampling import resample, resize
from japols_jax.media.reading import read_clip
from japols_jax.media.tables import read_g2o
from japols_jax.subspaces.pcp import pcp
from japols_jax.subspaces.rpca import denoising_rpca
from japols_jax.subspaces.tga import tga

_ENTRIES = np.eye(9).reshape(9, 3, 3)
_GENERATORS = {
    "aff2": _ENTRIES[:6],
    "se2": np.stack([_ENTRIES[1] - _ENTRIES[3], _ENTRIES[2], _ENTRIES[5]]),
    "sl3": _ENTRIES[:8] - np.trace(_ENTRIES[:8], axis1=1, axis2=2)[:, None, None] * _ENTRIES[8],
}


def _sizes(inputs: Inputs, quick: Any, *full: Any) -> list[Any]:
    return [quick] if inputs.experiment.quick else list(full)


def _frames(inputs: Inputs, count: int, shape: Shape) -> np.ndarray:
    return np.stack([resize(frame, shape) for frame in islice(cycle(read_clip(inputs.small.path)), count)])


def _label(count: int, shape: Shape) -> str:
    return f"{count} of {shape[1]}x{shape[0]}"


def _scipy_exp(generators: np.ndarray, tangents: np.ndarray) -> np.ndarray:
    return scipy.linalg.expm(np.tensordot(tangents, generators, 1))


def _scipy_log(generators: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    logarithms = np.array([scipy.linalg.logm(transform).real.ravel() for transform in transforms])
    return logarithms @ np.linalg.pinv(generators.reshape(-1, 9))


def _scipy_distance(transforms: np.ndarray) -> np.ndarray:
    tangents, rigid = _scipy_log(_GENERATORS["aff2"], transforms), _GENERATORS["se2"].reshape(3, 9)[:, :6]
    return np.linalg.norm(tangents - tangents @ np.linalg.pinv(rigid) @ rigid, axis=1)


def groups(inputs: Inputs) -> Iterator[Row]:
    def beside_scipy(name: str, theirs: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> Row:
        peer = Peer("SciPy", partial(theirs, values), lambda a, b: np.abs(np.asarray(a) - b).max(), "at most", 1e-4)
        return compare(name, str(len(values)), partial(getattr(lie, name), jax.device_put(np.float32(values))), peer)

    random = np.random.default_rng(inputs.experiment.seed)
    for count in _sizes(inputs, 2, 8, 1000):
        for group, generators in _GENERATORS.items():
            tangents = random.normal(0, 0.3, (count, len(generators)))
            transforms = _scipy_exp(generators, tangents)
            yield beside_scipy(f"{group}_exp", partial(_scipy_exp, generators), tangents)
            yield beside_scipy(f"{group}_log", partial(_scipy_log, generators), transforms)
            if group == "aff2":
                yield beside_scipy("distance_to_se2", _scipy_distance, transforms)


def _opencv_warp(frames: np.ndarray, image_from_output: np.ndarray, shape: Shape) -> list[np.ndarray]:
    return [resample(*pair, shape, extend=False) for pair in zip(frames, image_from_output, strict=True)]


def warping(inputs: Inputs) -> Iterator[Row]:
    def difference(ours: tuple[jax.Array, jax.Array], theirs: list[np.ndarray]) -> float:
        return np.abs(np.asarray(ours[0], np.int16) - theirs)[np.asarray(ours[1])].mean()

    random = np.random.default_rng(inputs.experiment.seed)
    for count, shape in _sizes(inputs, (2, (48, 80)), (1, (240, 427)), (1, (480, 854)), (16, (480, 854))):
        frames = _frames(inputs, count, shape)
        motions = _scipy_exp(_GENERATORS["sl3"], random.normal(0, [0.02, 0.02, 5] * 2 + [1e-5] * 2, (count, 8)))
        theirs = partial(_opencv_warp, frames, motions, shape)
        peer = Peer("cv2.warpPerspective", theirs, difference, "grey levels", 0.5)
        on_device = jax.device_put((frames, np.float32(motions)))
        yield compare("warp", _label(count, shape), partial(warp, *on_device, shape), peer)


def _numpy_loss(frames: np.ndarray, scene_from_frame: np.ndarray, shape: Shape) -> float:
    backwards, masks = np.linalg.inv(scene_from_frame), np.ones(frames.shape[:3], np.float32)
    masks = np.array(_opencv_warp(masks, backwards, shape))[..., None]
    warped = np.array([resample(*pair, shape) for pair in zip(frames / np.float32(255), backwards, strict=True)])
    size = np.abs(warped - (masks * warped).sum(0) / np.maximum(masks.sum(0), 1e-12))
    huber = np.where(size < HUBER_DELTA, size**2 / 2, HUBER_DELTA * (size - HUBER_DELTA / 2))
    return (masks * huber).sum() / masks.sum() / 3


def _opencv_ecc(frames: np.ndarray, start: np.ndarray) -> np.ndarray:
    """`scene_from_frame` from aligning each frame to the first."""
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6
    guesses = np.linalg.solve(start, start[0]).astype(np.float32)
    found = [
        cv2.findTransformECC(greys[0], grey, guess, cv2.MOTION_HOMOGRAPHY, stop)[1]
        for grey, guess in zip(greys, guesses, strict=True)
    ]
    return start[0] @ np.linalg.inv(found)


def _corner_distance(shape: Shape, ours: Any, theirs: np.ndarray) -> float:
    a, b = (transform_points(np.linalg.solve(p[0], p), corners(shape)) for p in (ours.scene_from_frame, theirs))
    return np.linalg.norm(a - b, axis=-1).mean()


def _relative(ours: Any, theirs: Any) -> float:
    return np.abs(ours - theirs).max() / np.abs(theirs).max()


def _beside_dm_pix(label: str, frames: jax.Array, poses: jax.Array, scene: Shape) -> Iterator[Row]:
    from experiments.benchmarks.dm_pix_loss import gradient, loss

    gradients = jax.jit(jax.grad(alignment_loss, 1), static_argnums=2), gradient
    for name, functions in ("alignment_loss", (alignment_loss, loss)), ("its gradient", gradients):
        ours, theirs = (partial(function, frames, poses, scene) for function in functions)
        jax.block_until_ready(theirs())
        yield compare(name, label, ours, Peer("dm_pix", theirs, _relative, "of the largest value", 0.01))


def joint(inputs: Inputs) -> Iterator[Row]:
    """Crops of one picture, from a start that is about two pixels off. dm_pix comes with the extra `peers`."""
    random = np.random.default_rng(inputs.experiment.seed)
    for count, scene in _sizes(inputs, (4, (96, 160)), (8, (150, 250)), (32, (300, 500))):
        picture, shape = _frames(inputs, 1, scene)[0], (scene[0] * 4 // 5, scene[1] * 4 // 5)
        true = np.array([translation(*random.uniform(0, np.subtract(scene, shape)[::-1])) for _ in range(count)])
        frames = np.stack([resample(picture, pose, shape, cubic=True) for pose in true])
        start = true @ [translation(*random.normal(0, 1.5, 2)) for _ in range(count)]
        peer = Peer("OpenCV and NumPy", partial(_numpy_loss, frames, start, scene), _relative, "of the loss", 0.01)
        on_device = jax.device_put((frames, np.float32(start)))
        yield compare("alignment_loss", _label(count, shape), partial(alignment_loss, *on_device, scene), peer)
        if find_spec("dm_pix"):
            yield from _beside_dm_pix(_label(count, shape), *on_device, scene)
        theirs, distance = partial(_opencv_ecc, frames, start), partial(_corner_distance, shape)
        peer = Peer("cv2.findTransformECC", theirs, distance, "pixels", 0.5)
        yield compare("align_jointly", _label(count, shape), partial(align_jointly, frames, start), peer)


def _largest_angle(ours: Any, theirs: np.ndarray) -> float:
    return np.degrees(scipy.linalg.subspace_angles(np.asarray(ours.basis).T, theirs.T).max())


def _drift(data: np.ndarray, ours: Any, _: np.ndarray) -> float:
    """The degrees by which one round of the peer's moves our first direction, about our mean."""
    columns, direction = (data - np.asarray(ours.mean)).T, np.asarray(ours.basis[0])
    moved = step(columns, np.sign(direction @ columns))
    return np.degrees(scipy.linalg.subspace_angles(np.float64(direction[:, None]), np.float64(moved[:, None]))[0])


def _planted(random: np.random.Generator, count: int, length: int) -> np.ndarray:
    """Five directions of falling strength, and a little noise."""
    weights = random.standard_normal((count, 5), np.float32) * np.array([1, 0.8, 0.6, 0.5, 0.4], np.float32)
    directions, noise = (random.standard_normal((rows, length), np.float32) for rows in (5, count))
    return weights @ directions + 0.05 * noise


def subspaces(inputs: Inputs) -> Iterator[Row]:
    """Planted data have one answer. Unaligned frames have many fixed points, and ours must be one of the peer's."""
    random = np.random.default_rng(inputs.experiment.seed)
    for count, shape in _sizes(inputs, (48, (16, 24)), (48, (60, 100)), (70, (250, 420))):
        frames = _frames(inputs, count, shape).reshape(count, -1) / np.float32(255)
        size = "{} x {:,}".format(*frames.shape)
        for kind, data, *check in (
            ("planted", _planted(random, *frames.shape), _largest_angle, "degrees", 20),
            ("frames", frames, partial(_drift, frames), "degrees from a fixed point", 1),
        ):
            peer = Peer("NumPy", partial(numpy_tga, data, 5), *check)
            yield compare(f"tga, k = 5, {kind}", size, partial(tga, jax.device_put(data), 5), peer)
        yield compare("denoising_rpca, k = 1, frames", size, partial(denoising_rpca, jax.device_put(frames), 1))
        yield compare("pcp, k = 5, frames", size, partial(pcp, jax.device_put(frames), 5))


def _excess_cost(graph: Any, ours: Any, theirs: np.ndarray) -> float:
    """GTSAM minimises a slightly different cost and proves nothing, so its answer may be the worse one."""
    return ours.cost / graph.cost(theirs) - 1 if ours.certified else np.inf


def graphs(inputs: Inputs) -> Iterator[Row]:
    """The peer is timed if the extra `peers` is installed."""
    for file in inputs.graphs:
        graph, reader, solver = read_g2o(file.path), None, None
        if find_spec("gtsam"):
            import gtsam

            theirs = partial(gtsam.readG2o, str(file.path))
            reader = Peer("gtsam.readG2o", theirs, lambda a, b: abs(len(a.edges) - b[0].size()), "edges", 0)
            excess = partial(_excess_cost, graph)
            solver = Peer("GTSAM LAGO + LM", se_sync_peer.prepare(graph), excess, "more cost", 1e-4)
        yield compare("read_g2o", file.name, partial(read_g2o, file.path), reader)
        yield compare("se_sync, certified", file.name, partial(se_sync, graph), solver)
