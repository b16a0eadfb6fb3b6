"""The parts of a grid that an optimizer may not change, and volumes that allow for them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engiopt_flow.system.arrays import Array


@dataclass(frozen=True)
class Regions:
    """Passive regions, as masks of a design's shape. Where they overlap, void wins."""

    solid: Array
    void: Array

    @cached_property
    def free(self) -> Array:
        return ~np.logical_or(self.solid, self.void)

    @cached_property
    def space(self) -> int:
        """The elements that are not void. A volume fraction is a share of these."""
        return int(self.void.size - np.count_nonzero(self.void))

    @cached_property
    def fixed(self) -> Array:
        """The densities of the passive elements, and zero elsewhere."""
        return np.logical_and(self.solid, np.logical_not(self.void)).astype(float)

    def impose(self, design: Array) -> Array:
        return np.where(self.free, design, self.fixed)


def volume_fraction(design: Array, regions: Regions | None) -> float:
    if regions is None:
        return float(design.mean())
    return float(regions.impose(design).sum() / regions.space)


def meet_volume(
    design: Array, volume: float, bounds: tuple[float, float], regions: Regions | None = None
) -> Array:
    """Shift the logits until the volume is met, which moves edges and spares solid and void."""
    from scipy.optimize import brentq

    low, high = bounds
    share = np.clip((design - low) / (high - low), 1e-4, 1 - 1e-4)
    odds_against = (1 - share) / share

    def shifted(shift: float) -> Array:
        moved = low + (high - low) / (1 + odds_against * np.exp(-shift))
        return moved if regions is None else regions.impose(moved)

    def reached(shift: float) -> float:
        return volume_fraction(shifted(shift), regions)

    least, most = reached(-40), reached(40)
    if most - least < 2e-9:
        return shifted(0)
    target = np.clip(volume, least + 1e-9, most - 1e-9)
    return shifted(brentq(lambda shift: reached(shift) - target, -40, 40, xtol=1e-10))
