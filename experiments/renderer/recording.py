"""What lies between a scene and its video: falling snow, haze, darkness, the kind of sensor, and compression."""

import cv2
import numpy as np
from numpy.random import Generator

from experiments.renderer.nuisances import smeared
from japols_jax.geometry.homography import Shape, centre, pixel_grid
from japols_jax.imaging.resampling import resize
from japols_jax.synthetic import textures
from japols_jax.synthetic.camera import Sensor, wander
from japols_jax.synthetic.flights import compress
from japols_jax.synthetic.textures import log_uniform


class Snowfall:
    """Flakes or streaks of rain, too fast to be followed from one frame to the next."""

    def __init__(self, rng: Generator, shape: Shape) -> None:
        self.rng, self.shape, self.count = rng, shape, int(log_uniform(rng, 30, 1500))
        self.smear = np.array([log_uniform(rng, 1, 3), log_uniform(rng, 1, 14)])
        self.brightness = log_uniform(rng, 25, 140) * np.sqrt(self.smear.prod())

    def light(self) -> np.ndarray:
        """One frame's flakes, as RGBA to add."""
        flakes = np.zeros(self.shape, np.float32)
        flakes[tuple(self.rng.integers(self.shape, size=(self.count, 2)).T)] = self.rng.exponential(2, self.count)
        flakes = cv2.convertScaleAbs(smeared(cv2.GaussianBlur(flakes, (3, 3), 0), self.smear), alpha=self.brightness)
        return cv2.merge([flakes] * 3 + [0 * flakes])


class Camcorder:
    """A cheap camera, in colour, grey or thermal, by day, at dusk or in fog."""

    def __init__(self, rng: Generator, shape: Shape, frames: int, dull: bool) -> None:
        """`dull` makes grey pictures, fog and snow likely."""
        light = 1 if rng.random() < 0.9 else log_uniform(rng, 0.2, 0.6)
        noise = log_uniform(rng, 0.3, 2.5) if rng.random() < 0.85 else rng.uniform(2.5, 7)
        self.sensor = Sensor(rng, shape, noise)
        tint = np.stack([wander(rng, frames, 80) for _ in range(3)], -1) * log_uniform(rng, 0.002, 0.02)
        exposure = wander(rng, frames, 70)[:, None] * log_uniform(rng, 0.003, 0.1)
        self.gains = np.exp(rng.normal(0, 0.04, 3) + tint + exposure) * light
        radius = ((pixel_grid(shape) / centre(shape) - 1) ** 2).mean(-1)
        self.vignette = cv2.merge([textures.to_bytes(1 - 0.45 * rng.random() ** 2 * radius)] * 4)
        flare, gamma, contrast = 0.3 * rng.random() ** 4, log_uniform(rng, 0.7, 1.3), 1 + 0.5 * rng.random() ** 3
        levels = 0.5 + contrast * (np.linspace(0, 1, 256)[None] ** gamma - 0.5)
        self.curve = textures.to_bytes(flare + (1 - flare) * levels)

        self.clearness = None
        if rng.random() < (0.55 if dull else 0.08):
            patches = 0.15 * textures.fractal_noise(rng, shape, 200, 0.4)
            nearer = np.linspace(-0.5, 0.5, shape[0])[:, None] * rng.uniform(0, 1.2)
            self.clearness = (log_uniform(rng, 0.22, 0.75) * np.exp(patches + nearer)).clip(0, 1).astype(np.float32)
        self.fog = np.full((*shape, 4), rng.uniform(100, 220), np.uint8)
        self.snow = Snowfall(rng, shape) if rng.random() < (0.2 if dull else 0.03) else None
        self.grey = rng.random() < (0.65 if dull else 0.08)
        self.warmth = rng.uniform(0.2, 0.6) * (self.grey and rng.random() < 0.12)
        self.resolution = rng.uniform(0.45, 0.8) if rng.random() < (0.35 if dull else 0.1) else 1
        # Analogue video leaves a dark strip along some of its edges.
        self.strips = rng.integers(0, 4, 4) * (rng.random(4) < 0.5) * (rng.random() < 0.15)
        self.codec, self.loss = rng.choice(["none", "jpeg", "h264"], p=(0.15, 0.25, 0.6)), rng.random()
        self.barrel = rng.normal(0, 0.03) * (rng.random() < 0.3)
        self.readout = rng.uniform(0.2, 1) * (rng.random() < 0.4)
        self.sharpening = rng.uniform(0.3, 1.2) * (rng.random() < 0.25)

    def bend(self, canvas: np.ndarray, sweep: np.ndarray) -> np.ndarray:
        """The canvas through a lens that distorts, read row by row while the view moves by `sweep` pixels a frame."""
        if not (self.barrel or self.readout):
            return canvas
        shape = canvas.shape[:2]
        offsets = pixel_grid(shape) - centre(shape).astype(np.float32)
        radius = (offsets[..., :1] ** 2 + offsets[..., 1:] ** 2) / np.float32(centre(shape) @ centre(shape))
        late = offsets[..., 1:] * np.float32(self.readout / shape[0] * sweep.clip(-20, 20))
        source = pixel_grid(shape) + np.float32(self.barrel) * (radius - 1) * offsets + late
        return cv2.remap(canvas, source, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)

    def record(self, canvas: np.ndarray, index: int) -> np.ndarray:
        """The RGB frame of a canvas whose fourth channel marks the movers."""
        if self.warmth:
            heat = canvas[..., 3] * np.float32(self.warmth / 255)
            canvas = cv2.blendLinear(np.full_like(canvas, 255), canvas, heat, 1 - heat)
        if self.snow:
            canvas = cv2.add(canvas, self.snow.light())
        if self.clearness is not None:
            canvas = cv2.blendLinear(canvas, self.fog, self.clearness, 1 - self.clearness)
        lit = cv2.LUT(cv2.multiply(canvas, self.vignette, scale=1 / 255), self.curve)
        frame = self.sensor.record(lit, self.gains[index])
        for turns, width in enumerate(self.strips):
            np.rot90(frame, turns)[:width] //= 4
        if self.resolution < 1:
            frame = resize(
                resize(frame, [round(side * self.resolution) for side in frame.shape[:2]], antialias=True), frame.shape
            )
        if self.sharpening:
            frame = cv2.addWeighted(frame, 1 + self.sharpening, cv2.blur(frame, (3, 3)), -self.sharpening, 0)
        if self.grey:
            frame = cv2.cvtColor(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        return frame

    def compress(self, frames: np.ndarray) -> None:
        """Encode and decode the clip, in place."""
        if self.codec == "h264" and not (frames.shape[1] % 2 or frames.shape[2] % 2):
            compress(frames, round(14 + 19 * self.loss), "veryfast")
        elif self.codec == "jpeg":
            for frame in frames:
                packed = cv2.imencode(".jpg", frame[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, int(95 - 55 * self.loss)))
                frame[:] = cv2.imdecode(packed[1], cv2.IMREAD_COLOR_RGB)
