"""What changes in real footage without being foreground: shadows, water, wind, and dust."""

import cv2
import numpy as np
from numpy.random import Generator

from experiments.renderer.solids import Model
from experiments.renderer.stage import Scenery
from japols_jax.geometry.homography import Shape, pixel_grid, translation
from japols_jax.imaging.resampling import resize
from japols_jax.synthetic import textures
from japols_jax.synthetic.sprites import Patch, opaque, placement
from japols_jax.synthetic.textures import log_uniform

MAX_SMEAR = 15


def smeared(image: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The image under a box blur that is (x, y) `lengths` pixels long, fractions included."""
    if lengths.max() <= 1:
        return image
    kernels = []
    for length in np.clip(lengths, 1, MAX_SMEAR):
        reach = int(np.ceil((length - 1) / 2))
        kernels.append(np.clip((length + 1) / 2 - abs(np.arange(-reach, reach + 1)), 0, 1) / length)
    return cv2.sepFilter2D(image, -1, *kernels)


def _faded(patch: Patch, opacity: np.ndarray) -> Patch:
    """The patch times a uint8 `opacity` of its own size."""
    return Patch(cv2.multiply(patch.pixels, cv2.merge([opacity] * 4), scale=1 / 255), patch.left, patch.top)


def _sample(noise: np.ndarray, noise_from_output: np.ndarray, shape: Shape) -> np.ndarray:
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    return cv2.warpPerspective(noise, noise_from_output, shape[::-1], flags=flags, borderMode=cv2.BORDER_REFLECT)


class Sun:
    """One light for a whole clip, so that movers and props cast the same shadows."""

    def __init__(self, rng: Generator) -> None:
        harsh = rng.random() < 0.3  # long shadows, nearly black
        reach = log_uniform(rng, *(0.25, 1.3) if harsh else (0.08, 0.6)) * rng.choice([-1, 1], p=(0.65, 0.35))
        self.ground_from_stand = np.array([[1, rng.normal(0, 0.6), 0], [0, reach, -0.01], [0, 0, 1]])
        if rng.random() < 0.3:  # seen from above, a shadow is the figure's own shape, set off to one side
            self.ground_from_stand = np.array(
                [[1, 0, rng.normal(0, 0.12)], [0, rng.uniform(0.6, 1), rng.normal(0.05, 0.08)], [0, 0, 1]]
            )
        elif rng.random() < 0.3:  # a low sun from one side
            self.ground_from_stand[0, 1] = rng.uniform(1, 3.5) * rng.choice([-1, 1])
        self.darkness = rng.uniform(0.55, 0.94) if harsh else rng.uniform(0.2, 0.8) * (rng.random() < 0.85)
        self.skylight = rng.uniform(0, 0.12) * np.array([1, 0.5, 0, 0])
        self.softness = log_uniform(rng, 1, 4 if harsh else 12)
        self.slope = rng.normal(0, log_uniform(rng, 0.15, 1), 2)
        self.underneath = rng.uniform(0.3, 0.9) * (rng.random() < 0.4)  # where even the sky is hidden

    def shade(self, canvas: np.ndarray, patch: Patch, frame_from_stand: np.ndarray) -> None:
        """Darken the canvas with the shadow of a drawn figure."""
        contact = np.array([[1.05, 0, 0], [0, 0.14, 0.05], [0, 0, 1]])
        for ground_from_stand, darkness in (self.ground_from_stand, self.darkness), (contact, self.underneath):
            flatten = frame_from_stand @ ground_from_stand @ np.linalg.inv(frame_from_stand)
            self._darken(canvas, darkness and patch.warped(flatten, canvas.shape[:2], int(self.softness)), darkness)

    def shade_solid(self, canvas: np.ndarray, model: Model, frame_from_solid: np.ndarray) -> None:
        for slope, darkness in (self.slope, self.darkness), (np.zeros(2), self.underneath):
            self._darken(canvas, darkness and model.shadow(frame_from_solid, slope, canvas.shape[:2]), darkness)

    def _darken(self, canvas: np.ndarray, shadow: Patch | None, darkness: float) -> None:
        if shadow:
            alpha = smeared(cv2.extractChannel(shadow.pixels, 3), np.full(2, self.softness))
            dimming = np.minimum(darkness * (1 + self.skylight), 0.97)
            light = [cv2.convertScaleAbs(alpha, alpha=-share, beta=255) for share in dimming]
            shadow.of(canvas)[:] = cv2.multiply(shadow.of(canvas), cv2.merge(light), scale=1 / 255)


class Mirror:
    """How water or a wet floor reflects."""

    def __init__(self, rng: Generator) -> None:
        self.gloss, self.brightness = rng.uniform(0.3, 1), rng.uniform(0.3, 1)
        self.stretch, self.smear = log_uniform(rng, 0.75, 1.4), log_uniform(rng, 1, 12) * np.array([0.3, 1])

    def reflect(self, canvas: np.ndarray, patch: Patch, frame_from_stand: np.ndarray, wet: np.ndarray) -> None:
        """Mirror a drawn figure below its feet, as strongly as the uint8 image `wet` says."""
        mirror = frame_from_stand @ np.diag([1, -self.stretch, 1]) @ np.linalg.inv(frame_from_stand)
        if image := patch.warped(mirror, canvas.shape[:2], 4):
            pixels = cv2.multiply(smeared(image.pixels, self.smear), (*[self.brightness] * 3, 1), scale=self.gloss)
            _faded(Patch(pixels, image.left, image.top), image.of(wet)).paste(canvas, moving=False)


def flood(rng: Generator, scenery: Scenery, shores: tuple[float, float]) -> None:
    """Paint water between two rows of the stage, and mark it in the canvas's fourth channel."""
    canvas, rows = scenery.canvas, scenery.rows[:, None].astype(np.float32)
    shape = canvas.shape[:2]
    tone = rng.choice([(0.25, 0.4, 0.52), (0.2, 0.24, 0.12), (0.06, 0.08, 0.08), (0.2, 0.55, 0.6), (0.45, 0.5, 0.55)])
    clouds = textures.fractal_noise(rng, (shape[0] // 2, shape[1] // 2), 64, 0.6) * log_uniform(rng, 0.3, 10)
    glare = np.clip(clouds - rng.uniform(-0.5, 1.7), 0, 1) * rng.uniform(0.15, 1)
    water = resize(opaque(textures.blend(tone * rng.uniform(0.7, 1.2), np.array([0.8, 0.83, 0.92]), glare)), shape)
    mirrored = canvas[np.abs(2 * (shores[0] - scenery.rows[0]) - np.arange(shape[0])).astype(int) % shape[0]]
    gloss = rng.uniform(0.05, 0.45)
    water = cv2.add(cv2.addWeighted(water, 1 - gloss, cv2.blur(mirrored, (3, 7)), gloss, 0), (0, 0, 0, 255))
    bank = rows + log_uniform(rng, 1, 15) * textures.fractal_noise(rng, (1, shape[1]), 200, 0.5)
    wet = np.clip(np.minimum(bank - shores[0], shores[1] - bank) / 2, 0, 1).astype(np.float32)
    scenery.canvas = cv2.blendLinear(water, canvas, wet, 1 - wet)


def mark_lanes(rng: Generator, scenery: Scenery, vanishing: float) -> None:
    """Paint lines on the ground that meet on the horizon at x = `vanishing`. Flow cannot follow a line along itself."""
    stage, canvas = scenery.stage, scenery.canvas
    nearness = stage.nearness(scenery.rows)[:, None].astype(np.float32)
    across = (np.arange(canvas.shape[1], dtype=np.float32) - scenery.canvas_from_stage[0, 2] - vanishing) / nearness
    for _ in range(rng.integers(1, 5)):
        place, width = rng.uniform(-0.6, 0.6) * stage.shape[1] - vanishing, log_uniform(rng, 1.5, 10)
        painted = (scenery.rows[:, None] > stage.base) & (np.sin(rng.uniform(4, 12) / nearness) > rng.choice([-2, 0.3]))
        cover = (((width - abs(across - place)) * nearness).clip(0, 1) * painted).astype(np.float32)
        paint = np.full_like(
            canvas, (*textures.to_bytes(rng.choice([(0.9, 0.9, 0.9), (0.85, 0.7, 0.2), (0.1,) * 3])), 0)
        )
        canvas[:] = cv2.blendLinear(paint, canvas, cover, 1 - cover)


def overgrow(rng: Generator, scenery: Scenery) -> None:
    """Paint patches of leaves or long grass, and mark them in the canvas's fourth channel."""
    shape = scenery.canvas.shape[:2]
    leaves = cv2.add(opaque(textures.foliage(rng, shape)), (0, 0, 0, 255))
    cover = np.clip(4 * (textures.fractal_noise(rng, shape, 200, 0.55) - rng.uniform(-0.3, 1)), 0, 1)
    scenery.canvas = cv2.blendLinear(leaves, scenery.canvas, cover, 1 - cover)


class Ripples:
    """Waves on water, or gusts in leaves: two noise fields that drift apart and fade into each other."""

    def __init__(self, rng: Generator, water: bool) -> None:
        scale = log_uniform(rng, 4, 40) if water else log_uniform(rng, 8, 40)
        self.noise = textures.fractal_noise(rng, (384, 384), scale, rng.uniform(0.35, 0.8))
        self.noise_from_stage = translation(192, 192) @ np.diag([1 / rng.uniform(1.5, 8) if water else 0.7, 1, 1])
        current = rng.normal(0, (1, 0.3)) * (log_uniform(rng, 0.15, 4) if water else 0.3)
        self.drifts = current + rng.normal(0, (0.7, 0.3), (2, 2)) * log_uniform(rng, 0.2, 2)
        self.churn = log_uniform(rng, 0.05, 0.6)
        self.push = log_uniform(rng, 0.6, 24) if water else log_uniform(rng, 0.3, 2.5)
        self.relief = log_uniform(rng, 2, 22) if water else rng.uniform(0, 3)
        self.sparkle = rng.uniform(20, 160) * (water and rng.random() < 0.55)
        self.crest, self.ring = rng.uniform(0.6, 2), log_uniform(rng, 0.25, 0.9)

    def stir(
        self, canvas: np.ndarray, weight: np.ndarray, stage_from_frame: np.ndarray, time: int, wake: np.ndarray | None
    ) -> None:
        """Disturb the canvas where the uint8 `weight` says. `wake` is the x, y and radius of a swimmer's rings."""
        left, top, width, height = cv2.boundingRect(weight)
        if not width:
            return
        window = np.s_[top : top + height, left : left + width]
        x, y = cv2.split(pixel_grid(weight.shape)[window])
        wave = np.zeros((height, width), np.float32)
        for phase, drift in enumerate(self.drifts):
            flow = self.noise_from_stage @ placement(time * drift[0], time * drift[1], np.pi * phase) @ stage_from_frame
            fade = float(np.cos(self.churn * time + phase * np.pi / 2))
            wave += fade * _sample(self.noise, flow @ translation(left, top), (height, width))
        if wake is not None:
            across, down, radius = wake.tolist()
            distance = cv2.magnitude(x - across, 2.5 * (y - down))
            wave += 2 * np.sin(self.ring * (distance + 3 * wave - time)) * np.exp(-distance / radius)
        wave *= weight[window] * np.float32(1 / 255)
        moved = cv2.remap(
            canvas, x + self.push * wave, y + self.push * wave, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
        )
        light = (self.relief * wave + self.sparkle * np.clip(2 * (wave - self.crest), 0, 1)).astype(np.int16)
        canvas[window] = cv2.add(moved, cv2.merge([light] * 3 + [0 * light]), dtype=cv2.CV_8U)


class Plume:
    """Dust, smoke or foam. Its outline trails a figure while its billows stay behind."""

    def __init__(self, rng: Generator, foam: bool) -> None:
        tone = np.full(3, 0.93) if foam or rng.random() < 0.4 else np.array([0.78, 0.7, 0.58])
        x, y = np.linspace(0, 1, 48)[None], np.linspace(-1, 1, 24)[:, None]
        density = np.sin(np.pi * x**2) * np.cos(np.pi / 2 * y) ** 2 * log_uniform(rng, 0.5, 4)
        density = density.clip(0, 1)
        self.outline = Patch(textures.to_bytes(density[..., None] * (*tone, 1)), 0, 0)
        length, thickness = rng.uniform(1.5, 4), rng.uniform(0.2, 0.6) if foam else log_uniform(rng, 0.5, 2.5)
        rise = 0 if foam else rng.uniform(0, 0.4)
        self.stand_from_outline = (
            placement(rng.uniform(-0.4, 0.6), 0, rise)
            @ translation(-length, -0.7 * thickness)
            @ np.diag([length / 48, thickness / 24, 1])
        )
        billows = textures.fractal_noise(
            rng, (192, 384), 8 if foam else log_uniform(rng, 16, 90), 0.9 if foam else 0.55
        )
        self.billows = textures.to_bytes(rng.uniform(0.65, 0.95) + (0.6 if foam else 0.25) * billows)
        self.drift = rng.normal(0, log_uniform(rng, 0.5, 4), 2)

    def paint(self, canvas: np.ndarray, frame_from_stand: np.ndarray, stage_from_frame: np.ndarray, time: int) -> None:
        if patch := self.outline.warped(frame_from_stand @ self.stand_from_outline, canvas.shape[:2]):
            flow = translation(*(time * self.drift + (192, 96))) @ stage_from_frame @ translation(patch.left, patch.top)
            _faded(patch, _sample(self.billows, flow, patch.pixels.shape[:2])).paste(canvas, moving=False)


class Veil:
    """Smoke, surf or the shadows of clouds, which drift over the scenery and change shape as they go."""

    def __init__(self, rng: Generator) -> None:
        self.noise = textures.fractal_noise(rng, (384, 384), log_uniform(rng, 30, 200), rng.uniform(0.4, 0.75))
        self.noise_from_stage = translation(192, 192) @ np.diag([1 / log_uniform(rng, 1, 5), 1, 1])
        current = rng.normal(0, (1, 0.5)) * log_uniform(rng, 0.3, 5)
        self.drifts = current + rng.normal(0, log_uniform(rng, 0.2, 2), (2, 2))
        self.level, self.sharpness = rng.uniform(0, 2), log_uniform(rng, 0.3, 2.5)
        self.opacity, self.tone = (rng.uniform(0.15, 0.7), 0) if rng.random() < 0.45 else (rng.uniform(0.3, 1), 225)

    def paint(self, canvas: np.ndarray, stage_from_frame: np.ndarray, time: int) -> np.ndarray:
        flows = (placement(*(time * drift), np.pi * phase) for phase, drift in enumerate(self.drifts))
        field = sum(_sample(self.noise, self.noise_from_stage @ f @ stage_from_frame, canvas.shape[:2]) for f in flows)
        cover = np.float32(self.opacity) * (self.sharpness * (field - self.level)).clip(0, 1)
        return cv2.blendLinear(np.full_like(canvas, (*[self.tone] * 3, 0)), canvas, cover, 1 - cover)
