"""A body that is heated everywhere, cooled at its sinks, and strained by that heat and by loads.

Node arrays are in a design's order, as for `Structure`.
"""

from functools import cache

import numpy as np

from engiopt_flow.physics.equations.cubes import cube_conduction, shape_gradients, shape_values
from engiopt_flow.physics.equations.elasticity import USUAL, Structure
from engiopt_flow.physics.kernels import kernel
from engiopt_flow.physics.solvers.direct import box_solver, element_dofs
from engiopt_flow.physics.solvers.jobs import Job, Solver, System
from engiopt_flow.system.arrays import Array

EXPANSION = 5e-4
HEAT = 9.267e-4
"""What each node receives. It is also the temperature at which nothing is strained."""
_LARGEST_DIRECT_BOX = 5000  # elements; beyond it, multigrid solves the heat faster
_HEAT_TOLERANCE = 1e-9


@cache
def _element(axes: int) -> tuple[Array, Array]:
    """The conduction matrix, and the forces on its corners for a degree of heat at each."""
    gradients, values = shape_gradients(axes), shape_values(axes)
    conduction = cube_conduction(axes)
    if axes == 2:
        gradients = gradients[..., ::-1] * (1, -1)  # from (down, across) to x and an upward y
    pressure = EXPANSION / (1 - (axes - 1) * USUAL.poisson)
    coupling = pressure * np.einsum("pai,pb->aib", gradients, values) / len(values)
    return conduction, coupling.reshape(-1, len(conduction))


@kernel(fastmath={"reassoc", "contract"})
def _each(matrix: Array, values: Array, places: Array) -> Array:
    """(rows, elements): the matrix times the `values` at each element's `places`."""
    out, gathered = np.zeros((len(matrix), places.shape[1])), np.empty(places.shape[1])
    for column in range(len(places)):
        for element in range(len(gathered)):
            gathered[element] = values[places[column, element]]
        for row in range(len(matrix)):
            line, weight = out[row], matrix[row, column]
            for element in range(len(gathered)):
                line[element] += weight * gathered[element]
    return out


@kernel()
def _assembled(vectors: Array, scales: Array, places: Array, size: int) -> Array:
    out = np.zeros(size)
    for row in range(len(places)):
        for element in range(len(scales)):
            out[places[row, element]] += scales[element] * vectors[row, element]
    return out


@kernel()
def _dots(vectors: Array, values: Array, places: Array) -> Array:
    out = np.zeros(places.shape[1])
    for row in range(len(places)):
        for element in range(len(out)):
            out[element] += vectors[row, element] * values[places[row, element]]
    return out


class HeatedBody:
    """One layout. All per-element arrays are flat, and each solve starts from the one before."""

    def __init__(self, held: Array, sinks: Array, force: Array) -> None:
        axes = held.ndim
        self._structure = structure = Structure(np.repeat(held[..., None], axes, axis=-1))
        self.shape, self.sinks = structure.shape, sinks.ravel()
        self.force = force[..., structure.components].ravel()
        self._conduction, self._coupling = _element(axes)
        self._nodes, self._dofs = (
            np.ascontiguousarray(element_dofs(self.shape, count).T, np.uint32)
            for count in (1, axes)
        )
        self._heat_solver: Solver
        if axes == 2 or self._nodes.shape[1] <= _LARGEST_DIRECT_BOX:
            self._heat_solver = box_solver(sinks[..., None], self._conduction)
        else:
            from engiopt_flow.physics.solvers.multigrid import MultigridSolver

            self._heat_solver = MultigridSolver(sinks[..., None], self._conduction)
        self._latest: dict[str, Array] = {}

    def conduct(self, conductivity: Array, sources: Array, name: str) -> Job[Array]:
        """The temperatures, zero at the sinks. `name` tells one series of solves from another."""
        guess = self._latest.get(name)
        self._latest[name] = yield System(
            self._heat_solver, conductivity, sources, guess, _HEAT_TOLERANCE
        )
        return self._latest[name]

    def deform(self, stiffness: Array, loads: Array) -> Job[tuple[Array, Array]]:
        """The displacement, and each element's u'ku."""
        guess = self._latest.get("displacement")
        found = yield System(self._structure.solver, stiffness, loads, guess, 1e-7)
        self._latest["displacement"] = found
        return found, self._structure.energies(found).ravel()

    def flows(self, temperature: Array) -> Array:
        """The heat that leaves each element's corners, for a conductivity of one."""
        return _each(self._conduction, temperature, self._nodes)

    def pushes(self, temperature: Array) -> Array:
        """The forces of each element's expansion, for a modulus of one."""
        return _each(self._coupling, temperature - HEAT, self._nodes)

    def swellings(self, displacement: Array) -> Array:
        """The transpose of `pushes`."""
        return _each(np.ascontiguousarray(self._coupling.T), displacement, self._dofs)

    def assembled(self, vectors: Array, scales: Array) -> Array:
        """The sum over the elements of any of those three, each with its scale."""
        if len(vectors) == len(self._nodes):
            return _assembled(vectors, scales, self._nodes, len(self.sinks))
        return _assembled(vectors, scales, self._dofs, len(self.force))

    def dots(self, vectors: Array, values: Array) -> Array:
        """Each element's vector times the values at its corners."""
        return _dots(
            vectors, values, self._nodes if len(vectors) == len(self._nodes) else self._dofs
        )
