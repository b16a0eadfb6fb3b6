"""Drives a design to solid and void, with no member thinner than a given width.

This is the robust formulation of Wang, Lazarov and Sigmund (2011). The variables are blurred, and
the blur is cut softly at two levels. The cut at one half is the *blueprint*, which is the design
and has the volume. The cut at three quarters is the same design *eroded*, and its objective is what
is minimized. A member that is too thin has no eroded core, so it costs material and gains nothing.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import ndimage
from scipy.optimize import brentq

from engiopt_flow.core.regions import Regions
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.physics.filters import cone_filter, print_layers, print_layers_adjoint
from engiopt_flow.physics.kernels import kernel
from engiopt_flow.physics.optimizers.converge import has_converged
from engiopt_flow.physics.solvers.jobs import Job, NotConvergedError, run
from engiopt_flow.system import progress
from engiopt_flow.system.arrays import Array

Analysis = Callable[[Array], Job[tuple[float, Array]]]
"""From densities to their objective and its gradient."""

ERODED_LEVELS = 0.6, 0.75
"""At first, and in the end."""
RADIUS = {2: 1.15, 3: 1.25}
"""The blur's radius over the width of the thinnest member that keeps a core, by the axes."""
SHARPNESS = 2.5
"""The last cut's steepness over the radius. Its grey edge is then about one element wide."""
_FIRST_SHARPNESS, _SHARPENING, _BLUNT_STEPS = 2.0, 1.08, 12
_LARGEST_MOVE, _OFFSET = 0.2, 0.1


def _cut(blurred: Array, sharpness: float, level: float) -> tuple[Array, Array]:
    """A smooth step from 0 to 1 at `level`, and its slope."""
    low, high = np.tanh(sharpness * level), np.tanh(sharpness * (1 - level))
    step = np.tanh(sharpness * (blurred - level))
    return (low + step) / (low + high), (1 - step * step) * (sharpness / (low + high))


@kernel(fastmath={"reassoc", "contract"})
def _step(x: Array, wanted: Array, moves: Array, cost: Array, scale: float, out: Array) -> float:
    """Optimality criteria for one multiplier. Returns the material that it adds."""
    added = 0.0
    for n in range(len(x)):
        # With the offset, an element can come back from zero.
        value = (x[n] + _OFFSET) * wanted[n] * scale - _OFFSET
        out[n] = max(min(value, x[n] + moves[n], 1.0), x[n] - moves[n], 0.0)
        added += cost[n] * (out[n] - x[n])
    return added


class Projection:
    """One problem's geometry.

    `member` is the least width in elements. `attached` marks the elements at supports, where a
    member may end on the boundary. With `overhang`, the design prints from its last row upward.
    """

    def __init__(
        self,
        regions: Regions,
        attached: Array,
        volume: float,
        member: float,
        overhang: bool = False,
    ) -> None:
        self._regions, self._overhang, shape = regions, overhang, attached.shape
        self._material = volume * regions.space
        self._radius = max(member * RADIUS[len(shape)], 1.5)
        self._blur = cone_filter(shape, self._radius).blur
        self._sharpest = SHARPNESS * max(min(self._radius, 10.0), 3.2)
        if overhang:
            attached = attached | (np.indices(shape)[0] == shape[0] - 1)
        # Beyond the boundary is void, or a member along it could be half as wide. That does not
        # hold at a support, which a member meets squarely, nor across a thin plate.
        inside = self._blur(np.logical_not(regions.void).astype(float)).clip(1e-9)
        wide = tuple(axis for axis, size in enumerate(shape) if size >= 1.5 * member)
        most = self._blur(np.ones(shape)).max(axis=wide, keepdims=True)
        exposed = (2 * ndimage.distance_transform_edt(~attached) / self._radius - 1).clip(0, 1)
        self._scale = 1 / (inside + (most - inside) * exposed)

    def optimize(
        self,
        analyse: Analysis,
        start: Array | None,
        max_iter: int,
        tolerance: float,
        score: Analysis | None = None,
    ) -> Job[Trajectory]:
        """The last blueprint. The objectives are the eroded design's, or `score`'s of each."""
        free = self._regions.free
        sharpness, blunt_steps, x = self._starting_point(start)
        moves = np.where(free, _LARGEST_MOVE / (1 if blunt_steps else 2), 0.0)
        objectives: list[float] = []
        last_stage: list[float] = []
        last_move, multiplier, failure = np.zeros(x.shape), 0.0, None
        try:
            while True:
                blurred = self._blur(x) * self._scale
                power = min((1 + len(objectives) / blunt_steps) / 2, 1) if blunt_steps else 1
                eroded, slope = self._eroded(blurred, sharpness, power)
                eroded = self._regions.impose(eroded)
                objective, gradient = yield from analyse(
                    print_layers(eroded)[0].clip(0, 1) if self._overhang else eroded
                )
                shown = (
                    (yield from score(self._design(blurred, sharpness)))[0] if score else objective
                )
                objectives.append(shown)
                progress.detail(f"call {len(objectives)}")
                blueprint, blueprint_slope = _cut(blurred, sharpness, 0.5)
                excess = self._regions.impose(blueprint).sum() - self._material
                last_stage += [objective] * (sharpness == self._sharpest)
                if self._is_trivial() or (
                    has_converged(last_stage, tolerance)
                    and abs(excess) < 0.005 * self._material
                    and self._has_cores(blueprint, eroded)
                ):
                    break
                if len(objectives) == max_iter:
                    failure = f"The design had not settled after {max_iter} calls. Raise --max-iter"
                    break
                if self._overhang:
                    [gradient] = print_layers_adjoint(eroded, gradient[None])
                benefit = self._blur(-gradient * slope * self._scale * free).clip(0)
                cost = self._blur(blueprint_slope * self._scale * free)
                updated, multiplier = _update(x, benefit, cost, moves, excess, multiplier)
                # A variable that turns back has overshot, so it takes shorter steps.
                move = updated - x
                moves = np.minimum(moves * np.where(move * last_move < 0, 0.6, 1.2), _LARGEST_MOVE)
                moves = np.maximum(moves, 0.002 * free)
                x, last_move = updated, move
                if len(objectives) >= blunt_steps:
                    sharpness = min(sharpness * _SHARPENING, self._sharpest)
        except NotConvergedError as error:
            failure = f"After {len(objectives)} calls, {error}. Allow more material"
        volumes = np.full(len(objectives), self._material / self._regions.space)
        design = self._design(blurred, sharpness)
        return Trajectory(np.array(objectives), volumes, design, failure=failure)

    def sharpen(self, analyse: Analysis, design: Array) -> Iterator[Array]:
        """Another optimizer's grey result, carried on to solid and void.

        Grey members can vanish on the way, so later results start from ever less of it.
        """
        even = np.full(design.shape, self._material / self._regions.space)
        for share in (1.0, 0.5, 0.0):
            start = share * design + (1 - share) * even
            yield run([self.optimize(analyse, start, 200, 5e-4)])[0].design

    def _eroded(self, blurred: Array, sharpness: float, power: float) -> tuple[Array, Array]:
        """The eroded design and its slope.

        The first steps erode less, and raise it to a `power` below one, which makes grey stiffer.
        Without that, a long member that would pay in the end is lost early.
        """
        share = np.log(sharpness / _FIRST_SHARPNESS) / np.log(self._sharpest / _FIRST_SHARPNESS)
        eroded, slope = _cut(blurred, sharpness, np.interp(share, (0, 0.5), ERODED_LEVELS))
        if power == 1:
            return eroded, slope
        eroded = eroded.clip(1e-6)
        return eroded**power, power * eroded ** (power - 1) * slope

    def _is_trivial(self) -> bool:
        """Whether the volume leaves nothing to choose."""
        return not self._regions.fixed.sum() + 1e-6 < self._material < self._regions.space - 1e-6

    def _starting_point(self, start: Array | None) -> tuple[float, int, Array]:
        """The sharpness to start at, the steps to stay there, and the variables."""
        regions = self._regions
        share = (self._material - regions.fixed.sum()) / max(regions.free.sum(), 1)
        if start is None or self._is_trivial():
            return (
                _FIRST_SHARPNESS,
                _BLUNT_STEPS,
                regions.impose(np.full(regions.free.shape, share)),
            )
        start = regions.impose(start)
        grey = (start * (1 - start)).sum() / (share * (1 - share) * regions.free.sum())
        if grey > 0.75:
            return _FIRST_SHARPNESS, _BLUNT_STEPS, start
        sharpness, x = self._sharpest if grey < 0.45 else self._sharpest / 2, start
        for _ in range(20):  # find the variables whose blueprint is the start
            blueprint, _ = _cut(self._blur(x) * self._scale, sharpness, 0.5)
            x = regions.impose(
                (x + 0.7 * self._blur(regions.free * (start - blueprint))).clip(0, 1)
            )
        return sharpness, 0, x

    def _design(self, blurred: Array, sharpness: float) -> Array:
        """The blueprint, cut at the level that has exactly the volume."""
        regions = self._regions
        if self._is_trivial():
            return regions.impose(np.full(blurred.shape, float(self._material > regions.space - 1)))

        def design(shift: float) -> Array:
            return regions.impose(_cut(blurred + shift, sharpness, 0.5)[0].clip(0, 1))

        return design(brentq(lambda shift: design(shift).sum() - self._material, -1, 1, xtol=1e-7))

    def _has_cores(self, blueprint: Array, eroded: Array) -> bool:
        """False while some member is still on its way in or out."""
        near_core = ndimage.distance_transform_edt(eroded < 0.25) <= self._radius + 0.5
        return not (self._regions.free & (blueprint > 0.5) & ~near_core).any()


def _update(
    x: Array, benefit: Array, cost: Array, moves: Array, excess: float, guess: float
) -> tuple[Array, float]:
    """The variables that shed the excess material, and the logarithm of their multiplier."""
    wanted = np.sqrt(benefit / (cost + 1e-12 * cost.max()) * (cost.sum() / (benefit.sum() or 1.0)))
    updated = np.empty(x.shape)
    flat = [array.ravel() for array in (x, wanted, moves, cost)]

    def left(multiplier: float) -> float:
        return excess + _step(*flat, np.exp(-multiplier), updated.ravel())

    stride = 0.1 if left(guess) > 0 else -0.1
    while left(guess + stride) * stride > 0:
        guess, stride = guess + stride, 3 * stride
        if abs(stride) > 30:  # the move limits do not reach the volume in one step
            return updated, 0.0
    guess = brentq(left, guess, guess + stride, xtol=1e-6)
    left(guess)
    return updated, guess


def load_pads(loaded: Array, regions: Regions, member: float) -> Array:
    """Elements to keep solid around the `loaded` ones: for each, the nearest ball that fits."""
    space = np.logical_not(regions.void)
    loaded = loaded & space
    bare = loaded & regions.free
    if not bare.any():
        return loaded
    room = ndimage.distance_transform_edt(np.pad(space, 1))[(slice(1, -1),) * space.ndim] - 0.5
    fits = room >= min(member / 2 - 0.5, room.max())
    away, nearest = ndimage.distance_transform_edt(~fits, return_indices=True)
    centres = np.zeros_like(space)
    centres[tuple(nearest[:, bare & (away <= member)])] = True
    reach = ndimage.distance_transform_edt(~(centres | bare))
    return loaded | (space & (reach <= member / 2 - 0.49))
