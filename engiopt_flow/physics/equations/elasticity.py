"""Linear elasticity on a grid of equal rectangles (plane stress) or bricks."""

from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from engiopt_flow.core.grids import from_xyz, over_corners, to_xyz
from engiopt_flow.physics.equations.cubes import shape_gradients
from engiopt_flow.physics.kernels import kernel
from engiopt_flow.physics.solvers.direct import box_solver
from engiopt_flow.physics.solvers.jobs import Job, Solver, System
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError

VOID_STIFFNESS = 1e-9
# An element's corners as (down, across), anticlockwise from the bottom left.
_CORNERS = np.array([(1, 0), (1, 1), (0, 1), (0, 0)])


class Material(NamedTuple):
    """All that an element's matrix depends on, for a modulus of one."""

    poisson: float = 0.3
    sides: tuple[float, ...] = (1.0, 1.0, 1.0)
    """Along x, y and z, scaled to an area or a volume of one."""

    @property
    def lame(self) -> tuple[float, float]:
        poisson = self.poisson
        return poisson / ((1 + poisson) * (1 - 2 * poisson)), 1 / (2 * (1 + poisson))


USUAL = Material()


def element_stiffness(material: Material = USUAL) -> Array:
    """The bilinear element's 8 x 8 matrix for E = 1, by Gauss quadrature. The y axis points up."""
    poisson, (width, height, *_) = material
    law = np.array([[1, poisson, 0], [poisson, 1, 0], [0, 0, (1 - poisson) / 2]]) / (1 - poisson**2)
    x, y = 2 * _CORNERS[:, 1] - 1, 1 - 2 * _CORNERS[:, 0]
    matrix = np.zeros((8, 8))
    for point_x, point_y in zip(x / 3**0.5, y / 3**0.5, strict=True):
        strain = np.zeros((3, 8))
        strain[0, ::2] = strain[2, 1::2] = x * (1 + y * point_y) / 2 / width
        strain[1, 1::2] = strain[2, ::2] = y * (1 + x * point_x) / 2 / height
        matrix += strain.T @ law @ strain / 4
    return matrix


def cube_stiffness(material: Material = USUAL) -> Array:
    """The trilinear element's 24 x 24 matrix for E = 1. Its axes are x, y and z."""
    gradients, (lame, shear) = shape_gradients() / material.sides, material.lame
    pairs = np.einsum("pai,pbj->aibj", gradients, gradients) / len(gradients)
    dots = np.einsum("akbk,ij->aibj", pairs, np.eye(3))
    return (lame * pairs + shear * (pairs.swapaxes(1, 3) + dots)).reshape(24, 24)


@kernel(fastmath={"contract"}, inline="always")
def _energies(displacement: Array, poisson: float, aspect: float) -> Array:
    """u'Ku of each element, from the five deformation modes, so rigid motion cancels exactly.

    `aspect` is its height over its width.
    """
    height, width = displacement.shape[0] - 1, displacement.shape[1] - 1
    energy = np.empty((height, width))
    bend_x = (2 * aspect + (1 - poisson) / aspect) / (3 - poisson)
    bend_y = (2 / aspect + (1 - poisson) * aspect) / (3 - poisson)
    for row in range(height):
        top, bottom = displacement[row].ravel(), displacement[row + 1].ravel()
        for column in range(width):
            x, y = 2 * column, 2 * column + 1
            top_x, bottom_x = top[x + 2] - top[x], bottom[x + 2] - bottom[x]
            left_y, right_y = top[y] - bottom[y], top[y + 2] - bottom[y + 2]
            along, up = (top_x + bottom_x) / 2, (left_y + right_y) / 2
            shear = (top[x] - bottom[x] + top[x + 2] - bottom[x + 2]) / aspect
            shear = (shear + top[y + 2] - top[y] + bottom[y + 2] - bottom[y]) / 2
            bending = bend_x * (top_x - bottom_x) ** 2 + bend_y * (right_y - left_y) ** 2
            stretch = aspect * along**2 + up**2 / aspect + 2 * poisson * along * up
            total = stretch + (1 - poisson) / 2 * aspect * shear**2 + (3 - poisson) / 24 * bending
            energy[row, column] = total / (1 - poisson**2)
    return energy


@kernel(fastmath={"contract"})
def _usual_energies(displacement: Array) -> Array:
    """With the constants compiled in, which is faster, and fixes the benchmark's round-off."""
    return _energies(displacement, 0.3, 1.0)


class Structure:
    """A supported rectangle or box. Node arrays end in the components x, y and perhaps z.

    A rectangle is indexed [row, column], with x to the right and y upward, so row 0 is the top.
    A box is indexed [y, x, z].
    """

    def __init__(self, held: Array, material: Material = USUAL) -> None:
        self.held, self.material = held, material
        self.shape = tuple(size - 1 for size in held.shape[:-1])
        if motions := free_motions(held):
            raise InputError(
                f"The supports leave the structure free to {' and to '.join(motions)}, so it has "
                "no stiffness. Hold more nodes or directions in held()."
            )
        self.solver: Solver
        if len(self.shape) == 2:
            self.components = [0, 1]
            self.solver = box_solver(held, element_stiffness(material), _CORNERS)
            law = material.poisson, material.sides[1] / material.sides[0]
            energies = _usual_energies if law == (0.3, 1) else lambda nodes: _energies(nodes, *law)
            self.energies = lambda solution: energies(solution.reshape(held.shape))
        else:
            from engiopt_flow.physics.solvers.multigrid import MultigridSolver

            self.components = [1, 0, 2]  # its components follow the array's axes
            y, x, z = sides = tuple(material.sides[axis] for axis in self.components)
            matrix = cube_stiffness(material._replace(sides=sides))
            self.solver = MultigridSolver(
                held[..., self.components], matrix, (*material.lame, 1 / y, 1 / x, 1 / z)
            )
            self.energies = self.solver.energies


class Loading:
    """A structure under one force. Each solve starts from the one before."""

    def __init__(
        self, structure: Structure, force: Array, tolerance: float = 1e-6, penalty: float = 3.0
    ) -> None:
        self.structure, self._tolerance, self.penalty = structure, tolerance, penalty
        force = _checked_force(structure.held, force)
        self.force_squared = float((force * force).sum())
        self._loads = force[..., structure.components].ravel()
        self._displacement: Array | None = None

    def analyse(self, stiffness: Array) -> Job[tuple[float, Array]]:
        """The compliance for a modulus in each element, and each element's u'ku."""
        structure = self.structure
        self._displacement = yield System(
            structure.solver, stiffness.ravel(), self._loads, self._displacement, self._tolerance
        )
        energy = structure.energies(self._displacement)
        compliance = float((stiffness * energy).sum())
        if len(structure.shape) == 3:
            # Equal for an exact solution. This form's error is the square of an iterative one's.
            compliance = 2 * float(np.einsum("i,i", self._loads, self._displacement)) - compliance
        return compliance, energy

    def displacement(self) -> Array:
        """That of the latest solve, as a node array."""
        assert self._displacement is not None
        return self._displacement.reshape(self.structure.held.shape)[..., self.structure.components]

    def compliance(self, density: Array) -> Job[tuple[float, Array]]:
        """The compliance of a design under SIMP interpolation, and its gradient."""
        secant = self.secant(density, 1 - VOID_STIFFNESS)
        compliance, energy = yield from self.analyse(VOID_STIFFNESS + secant * density)
        return compliance, -self.penalty * secant * energy

    def secant(self, density: Array, scale: float = 1.0) -> Array:
        """The modulus for each unit of density."""
        if self.penalty == 3:
            return scale * density * density
        return scale * density.clip(0) ** (self.penalty - 1)


def _checked_force(held: Array, force: Array) -> Array:
    """The force without its share on held nodes, which the supports take directly."""
    force = np.asarray(force, dtype=np.float64)
    if force.shape != held.shape:
        raise InputError(
            f"The force has shape {force.shape}, and the nodes have {held.shape}. Return an array "
            "like held(), with the axes in the same order."
        )
    if not np.isfinite(force).all():
        raise InputError("The force holds NaN or infinity. Every entry must be finite.")
    if not force.any():
        raise InputError("The force is zero everywhere, so there is no load. Give a node one.")
    force = np.where(held, 0.0, force)
    if not force.any():
        raise InputError(
            "The force acts only on held nodes, so the structure carries no load. Move it off the "
            "supports."
        )
    if not 1e-100 < (largest := np.abs(force).max()) < 1e100:
        raise InputError(f"A force of {largest:g} is outside 1e-100 to 1e100. Change its unit.")
    return force


def free_motions(held: Array) -> list[str]:
    """The ways in which the supports let the whole body move, in words."""
    *nodes, direction = np.nonzero(held)
    axes = held.shape[-1]
    slides = [f"slide along {'xyz'[axis]}" for axis in range(axes) if axis not in direction]
    points = [nodes[1], -nodes[0]] if axes == 2 else [nodes[1], nodes[0], nodes[2]]
    # How far each small turn moves each held direction. A slide can undo a part that all share.
    planes = list(combinations(range(axes), 2))
    moves = np.array(
        [(direction == b) * points[a] - (direction == a) * points[b] for a, b in planes], float
    )
    for axis in np.unique(direction):
        moves[:, direction == axis] -= moves[:, direction == axis].mean(axis=1, keepdims=True)
    if len(direction) and np.linalg.matrix_rank(moves, tol=1e-6) == len(planes):
        return slides
    if axes == 2:
        return [*slides, "rotate in its plane"]
    about = ["zyx"[n] for n, move in enumerate(moves) if np.abs(move).max(initial=0) < 1e-6]
    return [*slides, f"rotate about {' and '.join(about[::-1]) or 'a line through its supports'}"]


def structure_for(held: Array, material: Material = USUAL) -> Structure:
    """The structure with these supports. Recent ones are kept, with their solver's plan."""
    return _cached_structure(held.shape, held.astype(bool).tobytes(), material)


@lru_cache(maxsize=2)
def _cached_structure(shape: tuple[int, ...], held: bytes, material: Material) -> Structure:
    return Structure(np.frombuffer(held, bool).reshape(shape), material)


def von_mises(displacement: Array, material: Material) -> Array:
    """At each element's centre, for a modulus of one, from a node array."""
    axes = displacement.shape[-1]
    field = to_xyz(displacement, axes)
    slopes = []
    for axis in range(axes):
        others = [other for other in range(axes) if other != axis]
        rise = over_corners(np.add, np.diff(field, axis=axis), *others)
        slopes.append(rise / (2 ** len(others) * material.sides[axis]))
    normal = [slopes[axis][..., axis] for axis in range(axes)]
    if axes == 2:  # under plane stress, the sheet thins as it stretches
        normal.append(-material.poisson / (1 - material.poisson) * (normal[0] + normal[1]))
    squares = sum(2 * (a - b) ** 2 for a, b in combinations(normal, 2))
    for a, b in combinations(range(axes), 2):
        squares = squares + 3 * (slopes[a][..., b] + slopes[b][..., a]) ** 2
    return from_xyz(material.lame[1] * np.sqrt(squares))
