"""Who is on the stage of a layered clip, how large, and where each one goes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from experiments.renderer import solids
from experiments.renderer.stage import Stage, Take
from japols_jax.geometry.homography import Shape, transform_points
from japols_jax.synthetic import figures, props
from japols_jax.synthetic.camera import wander
from japols_jax.synthetic.sprites import Figure, Wardrobe, area, placement
from japols_jax.synthetic.textures import log_uniform

Maker = Callable[[Generator, Wardrobe], Figure | solids.Solid]

# How often each kind of figure appears on land, and in clips with water.
_ODDS: dict[Maker, tuple[float, float]] = {
    figures.walker: (5, 2),
    figures.dancer: (1.5, 0.5),
    figures.animal: (4, 1),
    figures.vehicle: (2, 0.3),
    solids.car: (3.5, 0.3),
    figures.bike: (2.5, 0.3),
    figures.blob: (4, 3),
    figures.ball: (0.7, 0.3),
    figures.bird: (0.8, 0.8),
    figures.waterfowl: (0.7, 4),
    figures.boat: (0.3, 3),
    solids.launch: (0.3, 2.5),
}
_WHEELED = (figures.vehicle, solids.car, figures.bike, figures.ball)
# The range of each prop's height in frame heights, at nearness 1.
_PROPS: dict[Maker, tuple[float, float]] = {
    props.tree: (0.5, 1.6),
    props.bush: (0.1, 0.45),
    props.house: (0.3, 0.9),
    solids.building: (0.2, 0.7),
    solids.wall: (0.08, 0.4),
    props.rock: (0.05, 0.35),
    props.mound: (0.08, 0.3),
    props.pole: (0.4, 2.0),
    props.fence: (0.12, 0.5),
    props.board: (0.1, 0.45),
}


@dataclass(frozen=True)
class Body:
    maker: Maker
    figure: Figure | solids.Solid
    height: float  # pixels, in the middle of the clip


@dataclass(frozen=True)
class Track:
    """A body's course. The arrays have one entry a frame."""

    body: Body
    moving: bool  # whether it belongs in the masks
    feet: np.ndarray  # (frames, 3): x, y and nearness of the ground under it
    heading: np.ndarray  # radians on the ground; 0 is to the right
    slant: np.ndarray  # radians about the vertical; 0 faces right
    tilt: np.ndarray  # radians in the image plane, about its middle
    lift: np.ndarray  # above the ground, in its heights
    travel: np.ndarray  # what drives its joints

    def project(self, stage: Stage, take: Take) -> tuple[np.ndarray, np.ndarray]:
        """(frames, 3, 3) `frame_from_stand`, for the upright plane that it stands in, and `stand_from_figure`."""
        x, y, nearness = self.feet.T
        size, zero = self.body.height * nearness / nearness[len(x) // 2], np.zeros_like(x)
        # A cut-out seen edge on would vanish, where a real body still has its depth.
        across = np.copysign(np.hypot(np.cos(self.slant), 0.5 * np.sin(self.slant)), np.cos(self.slant))
        away = np.sin(self.slant) * np.minimum(size / stage.focal, 0.12)
        rows = [[size * across + x * away, zero, x], [y * away, size, y], [away, zero, zero + 1]]
        frame_from_stand = take.project(np.moveaxis(np.array(rows), -1, 0), nearness[:, None] * (0, 0, 1))
        poses = [placement(0, -0.5 - lift, tilt) for lift, tilt in zip(self.lift, self.tilt, strict=True)]
        return frame_from_stand, np.array(poses) @ placement(0, 0.5)

    def cameras(self, stage: Stage, take: Take) -> np.ndarray:
        """(frames, 3, 4) `frame_from_solid`."""
        size = self.body.height / self.feet[len(self.feet) // 2, 2]
        axes = size * stage.axes @ np.array([placement(0, 0, heading) for heading in self.heading])
        origin = np.c_[self.feet[:, :2], np.ones(len(axes))] / self.feet[:, 2:] + self.lift[:, None] * axes[..., 2]
        return take.project(np.concatenate([axes, origin[..., None]], -1), np.array([0, 0, 0, 1]))


def random_body(rng: Generator, wardrobe: Wardrobe, shape: Shape, share: float, wet: bool) -> Body:
    """A figure that covers about `share` of the frame."""
    odds = np.array([pair[wet] for pair in _ODDS.values()])
    maker = list(_ODDS)[rng.choice(len(odds), p=odds / odds.sum())]
    figure = maker(rng, wardrobe)
    tallest = shape[0] * (2.2 if share > 0.4 else 1.15 if share > 0.15 else rng.uniform(0.5, 0.85))
    covered = figure.area if isinstance(figure, solids.Solid) else area(figure)
    return Body(maker, figure, np.clip(np.sqrt(share * shape[0] * shape[1] / covered), 2, tallest))


def random_spot(rng: Generator, stage: Stage, take: Take, rows: tuple[float, float]) -> np.ndarray:
    """A point of the ground that a frame near the middle sees between `rows`, which are shares of its height."""
    index = np.clip(len(take.parallax) // 2 + rng.integers(-12, 12), 0, len(take.parallax) - 1)
    stage_from_frame = np.linalg.inv(take.project(np.eye(3), stage.ground)[index])
    height, width = stage.shape
    x, y = np.nan_to_num(
        transform_points(stage_from_frame, np.array([[rng.random() * width, rng.uniform(*rows) * height]]))[0]
    )
    return np.array([x, y if y > stage.base else stage.base + rng.random() * (stage.feet - stage.base)])


def _heading(rng: Generator, stage: Stage) -> float:
    return (
        rng.uniform(0, 2 * np.pi)
        if stage.overhead or rng.random() < 0.35
        else rng.choice([0, np.pi]) + rng.normal(0, 0.2)
    )


def _pose(stage: Stage, heading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slant and tilt of a body that faces `heading`."""
    return (np.zeros_like(heading), -heading) if stage.overhead else (heading, np.zeros_like(heading))


def parked(rng: Generator, stage: Stage, body: Body, spot: np.ndarray, frames: int) -> Track:
    """A body that stays at `spot`. Only plants stir."""
    feet = np.tile([*spot, stage.nearness(spot[1])], (frames, 1))
    wind = rng.uniform(0.005, 0.05) if body.maker in (props.tree, props.bush) and rng.random() < 0.6 else 0
    lift = np.full(frames, rng.uniform(0, 1.5) if body.maker is figures.bird else 0)
    heading = np.full(frames, _heading(rng, stage))
    return Track(body, False, feet, heading, *_pose(stage, heading), lift, rng.uniform(0, 9) + wind * np.arange(frames))


def moving(rng: Generator, stage: Stage, body: Body, spot: np.ndarray, frames: int, herd: int | None = None) -> Track:
    """A body that passes `spot` in the middle of the clip. Bodies of one `herd` share their pace and heading."""
    time, middle = np.arange(frames), frames // 2
    top_speed = 0.25 if body.maker in _WHEELED else 0.03 if body.maker is figures.dancer else 0.1
    leader = rng if herd is None else np.random.default_rng(herd)
    pace = np.clip(np.clip(body.height, 35, 200) * log_uniform(leader, top_speed / 15, top_speed), 0.2, 25)
    if body.height < 30 and leader.random() < 0.3:  # small and fast, clear of its last place in every frame
        pace = log_uniform(leader, 3, 14)
    in_step = herd is not None and leader.random() < 0.5
    speed = pace * np.exp((not in_step) * log_uniform(rng, 0.03, 0.4) * wander(rng, frames, 40))
    if rng.random() < 0.15:
        speed *= np.clip((abs(time - rng.uniform(0, frames)) - rng.uniform(0.05, 0.25) * frames) / 3, 0, 1)
    elif rng.random() < 0.14:
        # It stands for much of the clip, and then sets off; or the reverse.
        speed *= np.clip((time - rng.uniform(0.3, 0.6) * frames) / 3, 0, 1)[:: rng.choice([-1, 1])]
    heading = _heading(leader, stage) + (not in_step) * log_uniform(rng, 0.02, 0.7) * wander(rng, frames, 70)

    # It walks on the ground plane, in units of the depth at which it starts.
    start, drop = float(stage.nearness(spot[1])), spot[1] - stage.horizon
    course = np.array([np.cos(heading), np.sin(heading) / np.hypot(stage.focal, drop)])
    # Perspective hides most of an approach, and motion that cannot be seen would teach guessing from appearance.
    speed /= np.sqrt(max(np.hypot(course[0], course[1] * drop).mean(), 0.1))
    across, away = np.cumsum(speed * course, axis=1)
    depth = np.clip(1 + away - away[middle], 0.6, start / stage.nearness(stage.base))
    feet = np.c_[(spot[0] + across - across[middle]) / depth, stage.horizon + drop / depth, start / depth]

    strides = np.minimum(speed / body.height, 0.08)
    if body.maker in (figures.dancer, figures.bird) or (body.maker is figures.blob and rng.random() < 0.5):
        strides = np.full(frames, log_uniform(rng, 0.012, 0.07))
    slant, tilt = _pose(stage, heading)
    lift = np.zeros(frames)
    if body.maker is figures.bird:
        lift += rng.uniform(0, 1.5) + 0.1 * wander(rng, frames, 30)
    elif rng.random() < 0.25:
        # Hops, jumps and bumps.
        lift += log_uniform(rng, 0.02, 0.4) * np.maximum(np.sin(time * rng.uniform(0.1, 0.4) + rng.uniform(0, 7)), 0)
        tilt = tilt + log_uniform(rng, 0.02, 0.35) * wander(rng, frames, 45)
    return Track(body, True, feet, heading, slant, tilt, lift, rng.uniform(0, 9) + np.cumsum(strides))


def random_props(rng: Generator, wardrobe: Wardrobe, stage: Stage, take: Take) -> list[Track]:
    """Up to ten props at all depths, some of them between the camera and the action."""
    tracks = []
    for _ in range(rng.choice([0, 1, 2, 4, 6, 10])):
        maker = list(_PROPS)[rng.integers(len(_PROPS))] if rng.random() < 0.8 else props.pole
        near = rng.random() < (0.5 if maker is props.pole else 0.2)
        spot = random_spot(rng, stage, take, (0.85, 1.2) if near else (0, 0.75))
        height = stage.shape[0] * log_uniform(rng, *_PROPS[maker]) * np.clip(stage.nearness(spot[1]), 0.35, 1.3)
        body = Body(maker, maker(rng, wardrobe), height * (0.4 if stage.overhead else 1))
        tracks.append(parked(rng, stage, body, spot, len(take.parallax)))
    return tracks


def roadside(rng: Generator, wardrobe: Wardrobe, stage: Stage, take: Take) -> list[Track]:
    """Trees, bushes, houses and poles along both sides of a road."""
    tracks = []
    for _ in range(rng.integers(4, 24)):
        maker = list(_PROPS)[rng.integers(len(_PROPS))] if rng.random() < 0.5 else rng.choice([props.tree, props.bush])
        nearness = log_uniform(rng, stage.nearness(stage.base), rng.choice([0.25, 0.8]))
        across = rng.choice([-1, 1]) * stage.shape[1] * rng.uniform(0.5, 3.5) * nearness
        spot = np.array([across, stage.horizon + nearness * (stage.feet - stage.horizon)])
        height = stage.shape[0] * log_uniform(rng, *_PROPS[maker]) * np.clip(1.5 * nearness, 0.15, 0.8)
        track = parked(rng, stage, Body(maker, maker(rng, wardrobe), height), spot, len(take.parallax))
        tracks.append(replace(track, heading=np.full_like(track.heading, np.pi / 2)))
    return tracks


def seen_from_above(rng: Generator, wardrobe: Wardrobe, stage: Stage, take: Take) -> list[Track]:
    """Buildings, walls and treetops, which a camera overhead sees nearer than the ground."""
    tracks = []
    for _ in range(rng.integers(1, 8)):
        maker = rng.choice([solids.building, solids.wall, props.bush], p=(0.6, 0.15, 0.25))
        body = Body(maker, maker(rng, wardrobe), min(stage.shape[0] * log_uniform(rng, 0.1, 0.8), 0.4 * stage.focal))
        track = parked(rng, stage, body, random_spot(rng, stage, take, (-0.1, 1.2)), len(take.parallax))
        raised = 1 + (maker is props.bush) * log_uniform(rng, 0.05, 0.7)
        tracks.append(replace(track, feet=track.feet * (1, 1, raised)))
    return tracks
