"""Finds designs that are stored in another order than the task reads them.

Their shape cannot tell, but the physics can: an optimized design is good only one way round, and
only under its own conditions. Data is refused on evidence, never for being imperfect.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import permutations, product

import numpy as np

from engiopt_flow.core.conditions import Conditions, Pairs
from engiopt_flow.core.task import Task
from engiopt_flow.datasets.base import SPLIT_WORDS
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError

_BETTER = 1.1
_SAME_VOLUME = 0.02
_PROBED_ELEMENTS = 500_000
_FEWEST_ROWS = 6
"""In a held-out split of fewer, chance can pass for evidence."""
_USELESS = 10
"""A design is no optimizer's result if it is this many times worse than plain grey."""
_TURNED = "turned or mirrored"
_TURNS_2D = {
    "designs.swapaxes(1, 2)": "transposed",
    "designs[:, ::-1]": "upside down",
    "designs[:, :, ::-1]": "mirrored",
    "designs[:, ::-1, ::-1]": "turned by 180°",
}
_SHUFFLED = "Save the designs and each condition in the same order of rows."

Reading = tuple[str, str, Array]
"""How the designs may have been stored, the remedy, and the designs after it."""


def refuse_other_conventions(task: Task, splits: Mapping[str, Pairs]) -> None:
    for name, pairs in splits.items():
        _refuse_shuffled_volumes(task, name, pairs)
    if len(task.shape) not in (2, 3) or task.is_foreign:
        return
    cost = math.prod(task.shape) * 4 ** (len(task.shape) - 2)
    count = np.clip(_PROBED_ELEMENTS // cost, 3, 12)
    for name, pairs in splits.items():
        if name != "train" and len(pairs) < _FEWEST_ROWS:
            continue
        spread = np.unique(np.linspace(0, len(pairs) - 1, count).astype(int))
        probe = _Probe(task, pairs.take(spread), SPLIT_WORDS[name])
        probe.refuse_better_readings()
        if task.spec.volume and (probe.given > 0).all():
            probe.refuse_fields_in_the_designs_order()
            probe.refuse_misfits()
        # Where only some rows are scrambled, their stripes give them away.
        striped = np.flatnonzero([bool(_unscrambled(design[None])[0]) for design in pairs.designs])
        if len(striped) > 1:
            which = f"striped {SPLIT_WORDS[name]}"
            _Probe(task, pairs.take(striped[:count]), which).refuse_better_readings()


def _refuse_shuffled_volumes(task: Task, split: str, pairs: Pairs) -> None:
    if task.spec.volume is None or len(pairs) < 5:
        return
    found, wanted = (
        task.volumes(pairs.designs, pairs.conditions),
        pairs.conditions[task.spec.volume],
    )
    error, sorted_error = (
        np.abs(found - wanted).mean(),
        np.abs(np.sort(found) - np.sort(wanted)).mean(),
    )
    if error > 0.01 and sorted_error < error / 4:
        raise InputError(
            f"Its {split} designs look shuffled against their conditions: their volumes miss "
            f"{task.spec.volume} by {error:.2g} on average, but match it in another order. "
            f"{_SHUFFLED}"
        )


def _roughness(designs: Array) -> float:
    return sum(np.abs(np.diff(designs, axis=axis)).mean() for axis in range(1, designs.ndim))


def _unscrambled(designs: Array) -> Reading:
    """The smoothest way to fill the grid with each design's values. A wrong one gives stripes."""
    shape, count = designs.shape[1:], len(designs)
    best, least = ("", "designs", designs), 0.8 * _roughness(designs)
    for order in permutations(range(len(shape))):
        stored, back = [shape[axis] for axis in order], (0, *(np.argsort(order) + 1).tolist())
        there = (0, *(axis + 1 for axis in order))
        for remedy, found in (
            (
                f"designs.reshape{(-1, *stored)}.transpose{back}",
                designs.reshape(count, *stored).transpose(back),
            ),
            (
                f"designs.transpose{there}.reshape{(-1, *shape)}",
                designs.transpose(there).reshape(count, *shape),
            ),
        ):
            if (roughness := _roughness(found)) < least:
                best, least = ("scrambled, as if flattened by columns", remedy, found), roughness
    return best


def _readings(task: Task, designs: Array) -> Iterator[Reading]:
    scrambled, base, smooth = _unscrambled(designs)
    axes = range(len(task.shape))
    for order in permutations(axes):
        if [task.shape[axis] for axis in order] != list(task.shape):
            continue
        moved = (0, *(axis + 1 for axis in order))
        turn = ".swapaxes(1, 2)" if len(axes) == 2 else f".transpose{moved}"
        for steps in product((1, -1), repeat=len(axes)):
            flips = "".join(", :" if step > 0 else ", ::-1" for step in steps)
            while flips.endswith(", :"):
                flips = flips.removesuffix(", :")
            remedy = base + turn * (order != tuple(axes)) + f"[:{flips}]" * bool(flips)
            found = smooth.transpose(moved)[:, *(slice(None, None, step) for step in steps)]
            if remedy != "designs":
                yield scrambled or _TURNS_2D.get(remedy, _TURNED), remedy, found
    if task.spec.volume:
        total = sum(task.spec.bounds)
        yield "inverted", f"{total:g} - designs", (total - designs).clip(*task.spec.bounds)


class _Probe:
    """A few pairs, simulated in several ways."""

    def __init__(self, task: Task, pairs: Pairs, which: str) -> None:
        self._task, self._pairs, self._which = task, pairs, which
        self._rows = np.arange(len(pairs))
        self.given = self._simulate(pairs.designs, self._rows)

    def _simulate(self, designs: Array, rows: Array) -> Array:
        conditions = self._pairs.conditions.take(rows)
        objectives = self._task.simulate_batch(np.ascontiguousarray(designs), conditions)
        return np.nan_to_num(np.array(objectives, float), nan=1e300)

    def _volume_errors(self, designs: Array) -> Array:
        volume, conditions = self._task.spec.volume, self._pairs.conditions
        return np.abs(
            self._task.volumes(designs, conditions) - (conditions[volume] if volume else 0)
        )

    def _compare(self, designs: Array, rows: Array) -> tuple[Array, Array, Array]:
        """Which of those rows are clearly better, which clearly worse, and their objectives."""
        given, objectives = self.given[rows], self._simulate(designs[rows], rows)
        change = (self._volume_errors(designs) - self._volume_errors(self._pairs.designs))[rows]
        # More material always scores better, so a change of volume decides first.
        by_volume = np.abs(change) > _SAME_VOLUME
        margin = (_BETTER - 1) * np.minimum(np.abs(given), np.abs(objectives))
        better = np.where(by_volume, change < 0, objectives < given - margin)
        return better, np.where(by_volume, change > 0, objectives > given + margin), objectives

    def refuse_better_readings(self) -> None:
        suspects = []
        for fault, remedy, designs in _readings(self._task, self._pairs.designs):
            # One worse row rules a reading out, and most readings are wrong.
            if any(
                self._compare(designs, self._rows[row : row + 1])[1][0]
                for row in (0, 1)[: len(self._rows)]
            ):
                continue
            better, worse, objectives = self._compare(designs, self._rows)
            if better.mean() > 0.5 and not worse.any():
                error = np.median(self._volume_errors(designs)).round(2)
                size = np.mean(np.sign(objectives) * np.log(np.abs(objectives) + 1e-300))
                suspects.append(
                    (error, size if (objectives > 0).all() else objectives.mean(), fault, remedy)
                )
        if suspects:
            *_, fault, remedy = min(suspects)
            raise InputError(
                f"Its designs look {fault}: most of {len(self._rows)} {self._which} designs fit "
                f"{self._task.name} clearly better as {remedy}. Save them that way."
                + self._other_cause(fault)
            )

    def _other_cause(self, fault: str) -> str:
        """A turned design and turned fields look alike, but only one remedy keeps the forces."""
        fields = self._task.spec.fields
        if not fields or fault not in (_TURNED, *_TURNS_2D.values()):
            return ""
        axes = tuple(range(len(self._task.shape)))
        return (
            f" Or the designs are right, and fields such as {fields[0].name} are {fault}: they "
            f"take the design's axes in the order {fields[0].axes or axes}. Turn only the arrays "
            "that are wrong, since turning the others makes another problem."
        )

    def _grey(self) -> Array:
        means = self._pairs.designs.reshape(len(self._rows), -1).mean(axis=1)
        return np.multiply.outer(means, np.ones(self._task.shape))

    def _over_grey(self) -> Array:
        return self.given / self._simulate(self._grey(), self._rows)

    def refuse_fields_in_the_designs_order(self) -> None:
        """Other fields pose another problem, so each is judged against its own plain grey."""
        task, given = self._task, self._pairs.conditions
        turned = {
            field.name: given[field.name].transpose(0, *np.add(field.axes, 1))
            for field in task.spec.fields
            if field.axes and task.shape == tuple(task.shape[axis] for axis in field.axes)
        }
        if not turned:
            return
        other = _Probe(task, Pairs(Conditions({**given, **turned}), self._pairs.designs), "")
        if (_BETTER * other._over_grey() < self._over_grey()).mean() > 0.75:
            raise InputError(
                f"Its designs look transposed against their fields: most of {len(self._rows)} "
                f"{self._which} designs fit those clearly better the other way round. "
                f"Transpose the designs.{self._other_cause('transposed')}"
            )

    def refuse_misfits(self) -> None:
        """Designs that belong to other rows' conditions, or to none."""
        from scipy.optimize import linear_sum_assignment

        designs, rows, count = self._pairs.designs, self._rows, len(self._rows)
        grey, ratios = self._grey(), self._over_grey()
        # [d, c] is design d under the conditions of row c.
        crossed = np.array([self._simulate(designs, np.full(count, row)) for row in rows]).T
        costs = np.log(crossed.clip(1e-300))
        # What a design or a condition adds to every pairing says nothing of which belong together.
        costs = costs - np.median(costs, axis=1, keepdims=True)
        costs = costs - np.median(costs, axis=0)
        _, best = linear_sum_assignment(costs)
        is_optimized = _BETTER * crossed[rows, best] < self._simulate(grey, best)
        gains = costs[rows, rows] - costs[rows, best]
        if (is_optimized & (gains > np.log(1.25))).sum() >= max(count / 3, 2):
            raise InputError(
                f"Its designs look shuffled against their conditions: of {count} {self._which} "
                "designs, many fit another row's conditions far better than their own. "
                f"{_SHUFFLED}"
            )
        if np.median(ratios) > _USELESS:
            raise InputError(
                f"Its designs look scrambled, or made for other supports and loads: most of "
                f"{count} {self._which} designs score over {_USELESS} times worse on "
                f"{self._task.name} than plain grey. Check the order of their values and rows, "
                "and --problem."
            )
