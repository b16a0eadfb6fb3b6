"""Light in a wavelength splitter: Helmholtz's equation for Ez, by finite differences.

Light enters along axis 0 through one guide, crosses a free rectangle, and leaves through two ports.
Only the rectangle changes, so all else is condensed onto its border once for each wavelength. The
rectangle's own matrix is real. It is condensed onto the same border, which is then solved densely.
"""

import threading
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from engiopt_flow.core.regions import Regions
from engiopt_flow.physics.solvers.direct import Condenser
from engiopt_flow.physics.solvers.plan import make_plan
from engiopt_flow.system.arrays import Array

CELL = 40e-9
CONTRAST = 11.0
"""The permittivity is 1 + CONTRAST * density."""
FREE = np.s_[30:-30, 30:-30]
_EPSILON, _MU, _LIGHT = 8.85418782e-12, 1.25663706e-6, 299792458
_ABSORBER, _GUIDE, _CLADDING, _PORT_OFFSET = 20, 12, 8, 39
_EDGE = np.array([[1.0, -1.0], [-1.0, 1.0]])
_RESIDUAL = 1e-9
_SMALLEST_PIVOT = 1e-7


def _edges(index: Array) -> tuple[Array, Array]:
    """Each cell joined to its next along both axes, around the ends too, and where each lies."""
    ends = [np.stack([index, np.roll(index, -1, axis)], axis=-1).reshape(-1, 2) for axis in (0, 1)]
    return np.concatenate(ends), np.tile(np.indices(index.shape).reshape(2, -1).T, (2, 1))


class Splitter:
    """The layout on one grid."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, width = shape, shape[1]
        self.guides = (width - _GUIDE) // 2, _PORT_OFFSET, width - _PORT_OFFSET - _GUIDE
        solid, fixed = np.zeros(shape, bool), np.ones(shape, bool)
        for rows, first in zip((np.s_[:30], np.s_[-30:], np.s_[-30:]), self.guides, strict=True):
            solid[rows, first : first + _GUIDE] = True
        fixed[FREE] = False
        self.regions = Regions(solid, fixed & ~solid)
        self.border = np.zeros(shape, bool)
        self.border[29:-29, 30:-30] = self.border[30:-30, 29:-29] = True
        self.border &= fixed
        self._per_thread = threading.local()

    @cached_property
    def outside_order(self) -> Array:
        """The fixed cells by nested dissection, with the border last."""
        fixed = ~self.regions.free.ravel()
        ends, cells = _edges(np.arange(fixed.size).reshape(self.shape))
        return make_plan(ends, _EDGE, cells, fixed, self.border.ravel()).dofs

    def condense(self, squares: Array) -> tuple[Array, Condenser]:
        """The rectangle, with each cell's squared wavenumber, condensed onto the border."""
        if not hasattr(self._per_thread, "condenser"):
            free, border = self.regions.free[29:-29, 29:-29], self.border[29:-29, 29:-29]
            ends, cells = _edges(np.arange(free.size).reshape(free.shape))
            inside = free.ravel()[ends].any(axis=1)
            # An edge to the corner, which is held at zero, puts a cell's own term on the diagonal.
            own = np.outer(np.flatnonzero(free), [1, 0])
            self._per_thread.coefficients = np.ones(len(own) + inside.sum())
            self._per_thread.condenser = Condenser(
                np.concatenate([own, ends[inside]]),
                _EDGE,
                np.concatenate([np.argwhere(free), cells[inside]]),
                (free | border).ravel(),
                border.ravel(),
            )
        coefficients, condenser = self._per_thread.coefficients, self._per_thread.condenser
        coefficients[: squares.size] = -squares.ravel()
        return condenser.condense(coefficients), condenser


splitter = lru_cache(maxsize=2)(Splitter)


class Wave:
    """One wavelength in µm, on its way to port 1 or 2."""

    def __init__(self, layout: Splitter, wavelength: float, port: int) -> None:
        self._layout, self._port = layout, port
        frequency = 2 * np.pi * _LIGHT * 1e6 / wavelength
        self._number = frequency * CELL * np.sqrt(_EPSILON * _MU)
        self._amplitude = 1j * frequency * _MU * CELL**2

    def _axis(self, size: int) -> tuple[sparse.sparray, Array]:
        """Minus the second difference, and each cell's stretch in the absorbing layers."""
        cell = np.arange(size)
        centres, faces = (
            1 - 3j * (np.maximum(depth, 0) / _ABSORBER) ** 3 / self._number
            for shift in (0.5, 1.0)
            for depth in [np.maximum(_ABSORBER + shift - cell, cell - size + _ABSORBER - shift)]
        )
        step = sparse.eye_array(size) - sparse.csr_array((np.ones(size), (cell, (cell - 1) % size)))
        return step.T @ sparse.diags_array(1 / faces) @ step, centres

    def _matrix(self, density: Array) -> sparse.csr_array:
        (down, rows), (across, columns) = map(self._axis, density.shape)
        mass = self._number**2 * np.outer(rows, columns) * (1 + CONTRAST * density)
        stiffness = sparse.kron(down, sparse.diags_array(columns), "csr")
        stiffness += sparse.kron(sparse.diags_array(rows), across, "csr")
        return sparse.csr_array(stiffness - sparse.diags_array(mass.ravel()))

    def _ports(self) -> Array:
        """(cells, 2): the guide's lowest mode at the source, and at the probe."""
        layout = self._layout
        ports, ring = np.zeros((*layout.shape, 2)), np.roll(np.eye(_GUIDE + 2 * _CLADDING), 1, 0)
        ends = (_ABSORBER + 1, layout.guides[0]), (-_ABSORBER - 1, layout.guides[self._port])
        for end, (row, first) in enumerate(ends):
            cut = row, slice(first - _CLADDING, first + _GUIDE + _CLADDING)
            squares = self._number**2 * (1 + CONTRAST * layout.regions.fixed[cut])
            ports[*cut, end] = np.linalg.eigh(ring + ring.T + np.diag(squares))[1][:, -1]
        return ports.reshape(-1, 2)

    @cached_property
    def _outside(self) -> Array | None:
        """The matrix of the border and the two ports, with all other fixed cells eliminated."""
        layout = self._layout
        order, kept = layout.outside_order, int(layout.border.sum()) + 2
        ports = sparse.csr_array(self._ports()[order])
        matrix = self._matrix(layout.regions.fixed)[order][:, order]
        matrix = sparse.block_array([[matrix, ports], [ports.T, None]])
        # The last block's factors multiply to its Schur complement. A shift keeps them regular.
        shift = 10j * (np.arange(matrix.shape[0]) >= matrix.shape[0] - kept)
        factors = splu(
            sparse.csc_array(matrix + sparse.diags_array(shift)),
            permc_spec="NATURAL",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )
        upper, in_order = factors.U, np.arange(matrix.shape[0])
        if np.abs(upper.diagonal()).min() < _SMALLEST_PIVOT or (factors.perm_r != in_order).any():
            return None
        last = upper[-kept:, -kept:].toarray()
        return (last.T / last.diagonal()) @ last - 10j * np.eye(kept)

    def _solve_whole(self, density: Array) -> tuple[complex, Array]:
        """The probe's reading, and the fields of a unit source at either port, on all cells."""
        ports = self._ports()
        matrix = self._matrix(self._layout.regions.impose(density)).tocsc()
        fields = splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.1).solve(ports + 0j)
        return ports[:, 1] @ fields[:, 0], fields.reshape(*density.shape, 2)

    def _solve_condensed(self, density: Array) -> tuple[complex, Array] | None:
        """The same on the free cells. None where eliminating without pivots was not accurate."""
        if (outside := self._outside) is None:
            return None
        squares = self._number**2 * (1 + CONTRAST * density[FREE])
        inside, condenser = self._layout.condense(squares)
        loads, matrix = outside[:-2, -2:], outside[:-2, :-2].copy()
        matrix.real += inside
        border = lapack.zsysv(matrix.T, loads, 32 * len(loads), lower=1, overwrite_a=1)[2]
        fields = condenser.extend(border).reshape(*np.add(squares.shape, 2), 2)
        centre = fields[1:-1, 1:-1]
        around = fields[:-2, 1:-1] + fields[2:, 1:-1] + fields[1:-1, :-2] + fields[1:-1, 2:]
        residual = (around + (squares - 4)[..., None] * centre).view(float)
        if not np.abs(residual).max() <= _RESIDUAL * np.abs(border).max():
            return None
        return loads[:, 1] @ border[:, 0] - outside[-1, -2], centre

    def field(self, density: Array) -> Array:
        """Ez on every cell."""
        return self._amplitude * self._solve_whole(density)[1][..., 0]

    def overlap(self, density: Array) -> tuple[float, Array]:
        """The size of the mode at the port, and its logarithm's gradient on the free cells."""
        found = self._solve_condensed(density)
        if found is None:
            reading, fields = self._solve_whole(density)
            found = reading, fields[FREE]
        reading, fields = found
        slope = CONTRAST * self._number**2 / reading * fields[..., 0] * fields[..., 1]
        return abs(self._amplitude * reading), slope.real


@lru_cache(maxsize=48)  # a dataset has 40 wavelengths, of a megabyte each
def wave(shape: tuple[int, ...], wavelength: float, port: int) -> Wave:
    return Wave(splitter(shape), wavelength, port)
