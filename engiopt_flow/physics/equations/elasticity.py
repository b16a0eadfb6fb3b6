"""Linear elasticity on a grid of unit squares (plane stress) or unit cubes."""

from functools import lru_cache
from itertools import combinations

import numpy as np

from engiopt_flow.physics.equations.cubes import shape_gradients
from engiopt_flow.physics.kernels import kernel
from engiopt_flow.physics.solvers.direct import box_solver
from engiopt_flow.physics.solvers.jobs import Job, Solver, System
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError

VOID_STIFFNESS = 1e-9
POISSON = 0.3
LAME = POISSON / ((1 + POISSON) * (1 - 2 * POISSON)), 1 / (2 * (1 + POISSON))
# An element's corners as (down, across), anticlockwise from the bottom left.
_CORNERS = np.array([(1, 0), (1, 1), (0, 1), (0, 0)])


def element_stiffness() -> Array:
    """The bilinear element's 8 x 8 matrix for E = 1, by Gauss quadrature. The y axis points up."""
    law = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]]) / (1 - POISSON**2)
    x, y = 2 * _CORNERS[:, 1] - 1, 1 - 2 * _CORNERS[:, 0]
    matrix = np.zeros((8, 8))
    for point_x, point_y in zip(x / 3**0.5, y / 3**0.5, strict=True):
        strain = np.zeros((3, 8))
        strain[0, ::2] = strain[2, 1::2] = x * (1 + y * point_y) / 2
        strain[1, 1::2] = strain[2, ::2] = y * (1 + x * point_x) / 2
        matrix += strain.T @ law @ strain / 4
    return matrix


def cube_stiffness() -> Array:
    """The trilinear element's 24 x 24 matrix for E = 1."""
    gradients = shape_gradients()
    pairs = np.einsum("pai,pbj->aibj", gradients, gradients) / len(gradients)
    dots = np.einsum("akbk,ij->aibj", pairs, np.eye(3))
    return (LAME[0] * pairs + LAME[1] * (pairs.swapaxes(1, 3) + dots)).reshape(24, 24)


@kernel(fastmath={"contract"})
def _energies(displacement: Array) -> Array:
    """u'Ku of each element, from the five deformation modes, so rigid motion cancels exactly."""
    height, width = displacement.shape[0] - 1, displacement.shape[1] - 1
    energy = np.empty((height, width))
    for row in range(height):
        top, bottom = displacement[row].ravel(), displacement[row + 1].ravel()
        for column in range(width):
            x, y = 2 * column, 2 * column + 1
            top_x, bottom_x = top[x + 2] - top[x], bottom[x + 2] - bottom[x]
            left_y, right_y = top[y] - bottom[y], top[y + 2] - bottom[y + 2]
            along, up = (top_x + bottom_x) / 2, (left_y + right_y) / 2
            shear = top[x] - bottom[x] + top[x + 2] - bottom[x + 2]
            shear = (shear + top[y + 2] - top[y] + bottom[y + 2] - bottom[y]) / 2
            bending = (top_x - bottom_x) ** 2 + (right_y - left_y) ** 2
            stretch = along**2 + up**2 + 2 * POISSON * along * up
            total = stretch + (1 - POISSON) / 2 * shear**2 + (3 - POISSON) / 24 * bending
            energy[row, column] = total / (1 - POISSON**2)
    return energy


class Structure:
    """A supported rectangle or box. Node arrays end in the components x, y and perhaps z.

    A rectangle is indexed [row, column], with x to the right and y upward, so row 0 is the top.
    A box is indexed [y, x, z].
    """

    def __init__(self, held: Array) -> None:
        self.held = held
        self.shape = tuple(size - 1 for size in held.shape[:-1])
        if motions := free_motions(held):
            raise InputError(
                f"The supports leave the structure free to {' and to '.join(motions)}, so it has "
                "no stiffness. Hold more nodes or directions in held()."
            )
        self.solver: Solver
        if len(self.shape) == 2:
            self.components = [0, 1]
            self.solver = box_solver(held, element_stiffness(), _CORNERS)
            self.energies = lambda solution: _energies(solution.reshape(held.shape))
        else:
            from engiopt_flow.physics.solvers.multigrid import MultigridSolver

            self.components = [1, 0, 2]  # its components follow the array's axes
            self.solver = MultigridSolver(held[..., self.components], cube_stiffness(), LAME)
            self.energies = self.solver.energies


class Loading:
    """A structure under one force. Each solve starts from the one before."""

    def __init__(self, structure: Structure, force: Array, tolerance: float = 1e-6) -> None:
        self.structure, self._tolerance = structure, tolerance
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

    def compliance(self, density: Array) -> Job[tuple[float, Array]]:
        """The compliance of a design under SIMP interpolation, and its gradient."""
        square = (1 - VOID_STIFFNESS) * density * density
        compliance, energy = yield from self.analyse(VOID_STIFFNESS + square * density)
        return compliance, -3 * square * energy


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


def structure_for(held: Array) -> Structure:
    """The structure with these supports. Recent ones are kept, with their solver's plan."""
    return _cached_structure(held.shape, held.astype(bool).tobytes())


@lru_cache(maxsize=2)
def _cached_structure(shape: tuple[int, ...], held: bytes) -> Structure:
    return Structure(np.frombuffer(held, bool).reshape(shape))
