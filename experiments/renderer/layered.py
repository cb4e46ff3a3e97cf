"""Random layered clips with parallax, water, shadows and decoys: what the mask network is trained on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from experiments.renderer import cast, nuisances, solids
from experiments.renderer.recording import Camcorder
from experiments.renderer.stage import Scenery, Stage, Take, drive, photograph, random_stage, random_take, road_stage
from japols_jax.geometry.homography import Shape, centre, transform_points
from japols_jax.synthetic import textures
from japols_jax.synthetic.sprites import Patch, Puppet, Skin, Wardrobe
from japols_jax.synthetic.textures import log_uniform

# The odds of each number of movers.
_CROWDS = {0: 0.13, 1: 0.44, 2: 0.16, 3: 0.07, 4: 0.04, 6: 0.05, 12: 0.04, 24: 0.04, 48: 0.03}
COVERED = 100  # of 255: under half, or a blurred limb and a mover of two pixels would have no mask
_DRY = (0.0, 0.0)
_LAPSES = (1, 1, 1, 2, 3, 5)


class LayeredClip(NamedTuple):
    frames: np.ndarray  # (n, h, w, 3) uint8
    cover: np.ndarray  # (n, h, w) uint8: how much of each pixel shows movers
    steady: range  # the frames that are no time-lapse

    @property
    def masks(self) -> np.ndarray:
        return self.cover > COVERED


class _Wardrobe(Wardrobe):
    """One that also dresses figures in photographs, or whatever looked real would be scenery."""

    def __init__(self, rng: Generator, tones: Sequence[np.ndarray], photos: Sequence[np.ndarray]) -> None:
        super().__init__(rng, lambda: _paint(rng, tones), photos)
        self.photographic = rng.choice([0, 0.3, 0.9]) if len(photos) else 0
        self.prints = []
        for _ in range(4 * bool(self.photographic)):
            crops = [photograph(rng, (224, 224), photos) + np.float32(0.02) for _ in range(3)]
            crop = max(crops, key=lambda crop: crop[::8, ::8].std())
            mean = np.array(cv2.mean(crop)[:3], np.float32)
            self.prints.append((mean, crop / mean))

    def skin(self, colour: Sequence[float] | np.ndarray | None = None, contrast: float | None = None) -> Skin:
        skin = super().skin(colour, contrast)
        if colour is not None or self.rng.random() >= self.photographic:
            return skin
        mean, pattern = self.prints[self.rng.integers(len(self.prints))]
        return replace(skin, colour=mean if self.rng.random() < 0.6 else skin.colour, pattern=pattern, contrast=1.0)


def _paint(rng: Generator, tones: Sequence[np.ndarray]) -> np.ndarray:
    """A colour for a piece of a figure: often dark, white or that of the scenery."""
    draw = rng.random()
    if draw < 0.25:
        return tones[int(rng.integers(len(tones)))] * rng.uniform(0.7, 1.3)
    if draw < 0.6:
        return rng.normal(1, 0.06, 3) * (rng.uniform(0.04, 0.22) if draw < 0.47 else rng.uniform(0.75, 0.95))
    return textures.colour(rng, 0.5)


def _share(rng: Generator, leading: bool) -> float:
    """How much of the frame a figure covers."""
    ranges = [(0.00003, 0.0003), (0.0003, 0.003), (0.003, 0.02), (0.02, 0.15), (0.15, 0.4), (0.4, 0.9)]
    odds = (0.03, 0.06, 0.2, 0.56, 0.11, 0.04) if leading else (0.08, 0.25, 0.4, 0.27, 0, 0)
    return log_uniform(rng, *rng.choice(ranges, p=odds))


def _shores(rng: Generator, stage: Stage) -> tuple[float, float]:
    """The rows between which there is water: all of the ground, its near part, or a strip."""
    height = stage.shape[0]
    if rng.random() < 0.3:
        return -3.0 * height, np.inf
    far = stage.base if rng.random() < 0.6 else rng.uniform(max(stage.base, -0.5 * height), stage.feet + 0.1 * height)
    return far, np.inf if rng.random() < 0.7 else max(far, -0.5 * height) + height * rng.uniform(0.1, 0.5)


class _Player:
    """A track as the camera sees it. Movers and props share this code, so that only motion tells them apart."""

    def __init__(
        self, rng: Generator, track: cast.Track, stage: Stage, take: Take, shores: tuple[float, float]
    ) -> None:
        self.track, self.shape = track, stage.shape
        figure, pixels = track.body.figure, min(track.body.height, 1.2 * stage.shape[0])
        self.model = solids.Model(figure, min(pixels, 160)) if isinstance(figure, solids.Solid) else None
        self.puppet = None if self.model else Puppet(figure, pixels)
        self.cameras = track.cameras(stage, take) if self.model else None
        self.frame_from_stand, stand_from_figure = track.project(stage, take)
        self.swims = bool(shores[0] < np.median(track.feet[:, 1]) < shores[1]) and not stage.overhead
        if self.swims and rng.random() < 0.7:  # the others wade
            stand_from_figure[:, 1, 2] += rng.uniform(0.02, 0.25)
        self.frame_from_figure = self.frame_from_stand @ stand_from_figure
        self.feet = np.nan_to_num(transform_points(self.frame_from_stand, np.zeros((1, 2)))[:, 0])
        self.velocity = np.gradient(self.feet, axis=0)
        self.passed = 1 + take.parallax[:, 2] * track.feet[:, 2] < 0.2
        trails = track.moving and rng.random() < (0.45 if self.swims else 0.2)
        self.plume = nuisances.Plume(rng, self.swims) if trails else None

    def draw(self, index: int, blur: np.ndarray) -> Patch | None:
        if self.passed[index]:
            return None
        margin = int(min(blur.max(), nuisances.MAX_SMEAR) / 2) + 2
        if self.model:
            patch = self.model.draw(self.cameras[index], self.shape, margin)
        else:
            patch = self.puppet.draw(self.frame_from_figure[index], self.track.travel[index], self.shape, margin)
        if patch is None:
            return None
        if self.swims and not self.model:
            patch.pixels[max(round(self.feet[index, 1]) - patch.top, 0) :] = 0
        return Patch(nuisances.smeared(patch.pixels, blur), patch.left, patch.top)


class _Set:
    """Everything in one clip."""

    def __init__(self, rng: Generator, photos: Sequence[np.ndarray], frames: int, shape: Shape) -> None:
        tones = [textures.colour(rng, 0.08) for _ in range(2)]
        wardrobe = _Wardrobe(rng, tones, photos)
        crowd, wet = rng.choice(list(_CROWDS), p=list(_CROWDS.values())), rng.random() < 0.27

        # Nothing tells a followed subject on bare ground from a decoy, and in real footage it is the subject.
        bare = crowd > 0 and rng.random() < 0.12
        member = log_uniform(rng, 0.0001 if rng.random() < 0.5 else 0.08 / crowd, 0.3 / crowd) if crowd > 6 else None
        herd = int(rng.integers(2**31)) if crowd > 3 and rng.random() < 0.6 else None
        driving = crowd <= 6 and not (wet or bare) and rng.random() < 0.17

        def body(leading: bool) -> cast.Body:
            share = member * log_uniform(rng, 0.4, 2) if member else _share(rng, leading and not driving)
            return cast.random_body(rng, wardrobe, shape, share, wet)

        def spot(figure: cast.Body) -> np.ndarray:
            rise = figure.height / shape[0] / 2
            return cast.random_spot(rng, stage, take, (0.1 + rise, 0.9 + rise))

        # The stage and the camera are arranged around the first figure, even where that is a decoy.
        lead = body(leading=True)
        room = (0.3 * shape[1], 0.45 * max(shape[0] - lead.height, 0.25 * shape[0]))
        mark = rng.uniform(-1, 1, 2) * room + (0, lead.height / 2)
        stage = road_stage(rng, shape) if driving else random_stage(rng, shape, mark[1])
        if driving:
            mark = np.array([0.4 * mark[0], stage.horizon + rng.uniform(0.2, 0.5) * (stage.feet - stage.horizon)])
        tracks = [(cast.moving if crowd else cast.parked)(rng, stage, lead, mark, frames)]
        subject = tracks[0].feet - np.outer(tracks[0].lift * lead.height, (0, 1, 0))
        follows = rng.random() < (0.5 if crowd <= 6 else 0.15)
        take = drive(rng, stage, frames) if driving else random_take(rng, stage, frames, subject if follows else None)
        extras = [(partial(cast.moving, herd=herd), body(leading=False)) for _ in range(crowd - 1)]
        shores = _shores(rng, stage) if wet else _DRY
        deserted = crowd > 0 and (bare or shores[0] < -shape[0])
        decoys = 0 if deserted else rng.integers(12) if crowd > 6 else rng.choice([0, 1, 1, 2, 3])
        extras += [(cast.parked, body(leading=rng.random() < 0.5)) for _ in range(decoys)]
        tracks += [course(rng, stage, figure, spot(figure), frames) for course, figure in extras]
        if driving:
            tracks += cast.roadside(rng, wardrobe, stage, take)
        elif not deserted:
            tracks += cast.random_props(rng, wardrobe, stage, take)
            if stage.overhead and rng.random() < 0.75:
                tracks += cast.seen_from_above(rng, wardrobe, stage, take)

        self.players = [_Player(rng, track, stage, take, shores) for track in tracks]
        paved = rng.random() < (0.75 if driving else 0.08)
        self.scenery, self.ripples = Scenery(rng, stage, take, tones, photos, bare, paved), None
        if driving or paved or (not bare and rng.random() < 0.1):
            nuisances.mark_lanes(rng, self.scenery, 0 if driving else rng.normal(0, shape[1]))
        if wet:
            nuisances.flood(rng, self.scenery, shores)
            self.ripples = nuisances.Ripples(rng, water=True)
        elif not bare and rng.random() < 0.2:
            nuisances.overgrow(rng, self.scenery)
            self.ripples = nuisances.Ripples(rng, water=False)
        self.sun, self.mirror = nuisances.Sun(rng), nuisances.Mirror(rng)
        self.polished = rng.random() < 0.07
        self.veil = nuisances.Veil(rng) if rng.random() < 0.12 else None
        self.shutter = log_uniform(rng, 0.08, 0.8)
        self.softness = 1 if rng.random() < 0.7 else rng.uniform(1, 2.5)
        self.defocus = 0 if rng.random() < 0.7 else rng.uniform(1, 5)
        middle = transform_points(self.scenery.stage_from_frame[0], centre(shape)[None])[:, 0]
        self.sweep = np.gradient(np.nan_to_num(middle), axis=0)

    def _blur(self, velocity: np.ndarray, nearness: float) -> np.ndarray:
        """The (x, y) lengths of the blur from motion and from focusing on nearness 1."""
        return np.hypot(self.shutter * velocity, np.hypot(self.softness, self.defocus * min(abs(nearness - 1), 1)))

    def canvas(self, index: int) -> np.ndarray:
        canvas, stage = self.scenery.view(index), self.scenery.stage
        stage_from_frame = self.scenery.stage_from_frame[1][index]
        restless = cv2.extractChannel(canvas, 3)
        canvas = cv2.subtract(canvas, (0, 0, 0, 255))
        drawn, wake = [], None
        for player in sorted(self.players, key=lambda player: player.track.feet[index, 2]):
            if patch := player.draw(index, self._blur(player.velocity[index], player.track.feet[index, 2])):
                drawn.append((player, patch))
                stand = player.frame_from_stand[index]
                if not player.swims:
                    if self.polished:
                        self.mirror.reflect(canvas, patch, stand, np.full_like(restless, 150))
                    if player.model:
                        self.sun.shade_solid(canvas, player.model, player.cameras[index])
                    else:
                        self.sun.shade(canvas, patch, stand)
                    continue
                self.mirror.reflect(canvas, patch, stand, restless)
                if player is self.players[0] and player.track.moving:
                    wake = np.array([*player.feet[index], 1.5 * player.track.body.height])
        if self.ripples:
            self.ripples.stir(canvas, restless, stage_from_frame, index, wake)
        if self.veil:
            canvas = self.veil.paint(canvas, stage_from_frame, index)
        canvas = nuisances.smeared(canvas, self._blur(self.sweep[index], float(stage.nearness(0))))
        for player, patch in drawn:
            if player.plume:
                player.plume.paint(canvas, player.frame_from_stand[index], stage_from_frame, index)
            patch.paste(canvas, moving=player.track.moving)
        return canvas


def random_clip(
    seed: int, photos: Sequence[np.ndarray] = (), frames: int = 24, shape: Shape = (240, 426), dull: bool = False
) -> LayeredClip:
    """A short clip in which the camera, the scenery, the movers and the nuisances are all drawn from `seed`.

    The masks hold the visible parts of whatever moves at some time in the clip. They leave out shadows, reflections,
    water, dust, swaying plants, and figures that stand still throughout. `photos` are uint8 RGB images to cut textures
    from. Speeds are in pixels a frame, and suit a `shape` near the default.
    `dull` clips are often grey, foggy or blurred. The first and last quarters may be a time-lapse, so that the
    background is learnt from as far off in time and space as in a long clip.
    """
    if frames < 2 or min(shape) < 32:
        raise ValueError(f"expected at least 2 frames of 32x32 pixels, got {frames} of shape {shape}")
    rng = np.random.default_rng(seed)
    lapse, quarter = rng.choice(_LAPSES), frames // 4
    times = np.cumsum([0] + [lapse] * quarter + [1] * (frames - 1 - 2 * quarter) + [lapse] * quarter)
    scene, camcorder = _Set(rng, photos, times[-1] + 1, shape), Camcorder(rng, shape, times[-1] + 1, dull)
    steady = range(frames) if lapse == 1 else range(quarter + 1, frames - quarter - 2)
    clip = LayeredClip(np.empty((frames, *shape, 3), np.uint8), np.empty((frames, *shape), np.uint8), steady)
    for index, time in enumerate(times.tolist()):
        canvas = camcorder.bend(scene.canvas(time), scene.sweep[time])
        clip.frames[index], clip.cover[index] = camcorder.record(canvas, time), canvas[..., 3]
    camcorder.compress(clip.frames)
    return clip
