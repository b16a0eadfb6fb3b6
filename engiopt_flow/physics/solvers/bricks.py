"""Kernels that multiply by the stiffness of a grid of bricks, without storing a matrix.

Signed sums over a brick's corners give its seven deformation *modes*: `x` is the stretch along the
first axis, `xy` the part that is odd along the first two, and so on. In those, an element's
matrix has 45 nonzeros in place of 576.

Arrays are (planes, components, slots). Node (j, k) of a plane has the slot j * row + k, and an
element has the slot of its lowest corner. Slots with no element have a zero coefficient, so a
vector register can run across the ends of rows. Two spare planes take the reads past the end.
Each kernel does the planes from `first` to `last`, and no result depends on where that range ends.
"""

from typing import Any, NamedTuple

import numpy as np

from engiopt_flow.physics.kernels import kernel
from engiopt_flow.physics.simd import lanes_of, read, store, total
from engiopt_flow.system.arrays import Array

_index = np.uint64  # spares numba its check for negative indices, which blocks vectorizing

Law = tuple[float, float, float, float, float]
"""Lamé's two constants, and one over each side of an element whose volume is one."""


class Modes(NamedTuple):
    x: Any
    y: Any
    z: Any
    xy: Any
    xz: Any
    yz: Any
    xyz: Any


@kernel(forceinline=True)
def _face(values: Array, at: int, row: int) -> tuple[Any, Any, Any, Any]:
    """The sum of a face's four corners, and its modes y, z and yz."""
    a, b = read(values, at), read(values, at + 1)
    c, d = read(values, at + row), read(values, at + row + 1)
    near, near_z, far, far_z = a + b, b - a, c + d, d - c
    return near + far, far - near, near_z + far_z, far_z - near_z


@kernel(forceinline=True)
def _modes(values: Array, at: int, row: int, plane: int) -> Modes:
    low, low_y, low_z, low_yz = _face(values, at, row)
    high, y, z, yz = _face(values, at + plane, row)
    return Modes(high - low, y + low_y, z + low_z, y - low_y, z - low_z, yz + low_yz, yz - low_yz)


@kernel(forceinline=True)
def _elastic(a: Modes, b: Modes, c: Modes, modulus: Any, law: Law) -> tuple[Modes, Modes, Modes]:
    """The forces on the modes of the three displacements."""
    lame, shear, x, y, z = law
    slide, mix, twist = modulus * (shear / 16), modulus * (lame / 48), modulus * (shear / 48)
    stretch_x, stretch_y, stretch_z = a.x * x, b.y * y, c.z * z
    swell, normal = modulus * (lame / 16) * (stretch_x + stretch_y + stretch_z), slide + slide
    xy, xz, yz = (
        slide * (a.y * y + b.x * x),
        slide * (a.z * z + c.x * x),
        slide * (b.z * z + c.y * y),
    )
    # How the volume changes along each axis, and how each plane's shear does along the third.
    along_x, along_y = mix * (b.xy * y + c.xz * z), mix * (a.xy * x + c.yz * z)
    along_z, xy_z = mix * (a.xz * x + b.yz * y), twist * (a.yz * y + b.xz * x)
    xz_y, yz_x = twist * (a.yz * z + c.xy * x), twist * (b.xz * z + c.xy * y)
    xx, yy, zz = x * x, y * y, z * z
    warp, own = shear * (xx + yy + zz) / 144, (lame + shear) / 144
    on_a = Modes(
        (swell + normal * stretch_x) * x,
        xy * y,
        xz * z,
        along_y * x + twist * a.xy * (2 * xx + yy),
        along_z * x + twist * a.xz * (2 * xx + zz),
        xy_z * y + xz_y * z,
        modulus * a.xyz * (warp + own * xx),
    )
    on_b = Modes(
        xy * x,
        (swell + normal * stretch_y) * y,
        yz * z,
        along_x * y + twist * b.xy * (2 * yy + xx),
        xy_z * x + yz_x * z,
        along_z * y + twist * b.yz * (2 * yy + zz),
        modulus * b.xyz * (warp + own * yy),
    )
    on_c = Modes(
        xz * x,
        yz * y,
        (swell + normal * stretch_z) * z,
        xz_y * x + yz_x * y,
        along_x * z + twist * c.xz * (2 * zz + xx),
        along_y * z + twist * c.yz * (2 * zz + yy),
        modulus * c.xyz * (warp + own * zz),
    )
    return on_a, on_b, on_c


@kernel(forceinline=True)
def _conducted(t: Modes, conductivity: Any) -> Modes:
    """The heat flows on the modes of the temperature."""
    one, two, three = conductivity * (1 / 16), conductivity * (1 / 24), conductivity * (1 / 48)
    return Modes(one * t.x, one * t.y, one * t.z, two * t.xy, two * t.xz, two * t.yz, three * t.xyz)


@kernel(forceinline=True)
def _work(m: Modes, f: Modes) -> Any:
    return (
        m.x * f.x + m.y * f.y + m.z * f.z + m.xy * f.xy + m.xz * f.xz + m.yz * f.yz + m.xyz * f.xyz
    )


@kernel(forceinline=True)
def _spread(f: Modes, scratch: Array, at: int, line: int) -> None:
    """Turn modal forces into forces on the lower face's corners, in lines 4 to 7 of `scratch`.

    Lines 0 to 3 hand the upper face's share to the next layer, whose lower face it is.
    """
    mean, y = read(scratch, at) - f.x, read(scratch, at + line) + f.y - f.xy
    z, yz = read(scratch, at + 2 * line) + f.z - f.xz, read(scratch, at + 3 * line) + f.yz - f.xyz
    near, far, near_z, far_z = mean - y, mean + y, z - yz, z + yz
    store(scratch, at, f.x)
    store(scratch, at + line, f.y + f.xy)
    store(scratch, at + 2 * line, f.z + f.xz)
    store(scratch, at + 3 * line, f.yz + f.xyz)
    store(scratch, at + 4 * line, near - near_z)
    store(scratch, at + 5 * line, near + near_z)
    store(scratch, at + 6 * line, far - far_z)
    store(scratch, at + 7 * line, far + far_z)


@kernel(nogil=True)
def sweep(
    first: int,
    last: int,
    scratch: Array,
    grid: tuple[Array, Array, int, Law],
    x: Array,
    right: Array,
    scale: Array,
    weights: tuple[float, float, float],
    out: Array,
    dots: Array,
) -> None:
    """out = keep * x + step * scale * (load * right - K x), and right · out for each plane.

    `weights` is (keep, step, load), which makes this a product, a residual or a Jacobi step.
    `grid` holds the coefficients, springs to the ground, the row's length and the law.
    `scratch` is (components, 8, slots + margin), and zero in its margins.
    """
    coefficients, springs, row, law = grid
    keep, step, load = weights
    _, components, slots = x.shape
    plane, line, lanes = components * slots, scratch.shape[2], lanes_of(x)
    margin = line - slots
    for i in range(max(first - 1, 0), last):
        if i == 0:
            scratch[:, :4] = 0
        for slot in range(0, slots, lanes):
            at, to, modulus = i * plane + slot, margin + slot, read(coefficients, i * slots + slot)
            a = _modes(x, at, row, plane)
            if components == 1:
                _spread(_conducted(a, modulus), scratch, to, line)
            else:
                b, c = _modes(x, at + slots, row, plane), _modes(x, at + 2 * slots, row, plane)
                a, b, c = _elastic(a, b, c, modulus, law)
                _spread(a, scratch, to, line)
                _spread(b, scratch, to + 8 * line, line)
                _spread(c, scratch, to + 16 * line, line)
        if i < first:
            continue  # that layer only handed its share on
        dot = read(x, 0) * 0.0
        for component in range(components):
            for slot in range(0, slots, lanes):
                at, to = i * plane + component * slots + slot, (8 * component + 4) * line + margin
                force = read(scratch, to + slot) + read(scratch, to + slot + line - 1)
                force += read(scratch, to + slot + 2 * line - row)
                force += read(scratch, to + slot + 3 * line - row - 1)
                own, wanted = read(x, at), read(right, at)
                if len(springs):
                    force += read(springs, at) * own
                result = own * keep + read(scale, at) * step * (wanted * load - force)
                store(out, at, result)
                dot += wanted * result
        dots[i] = total(dot)


@kernel(nogil=True)
def energies(x: Array, row: int, law: Law, out: Array) -> None:
    """x'kx of each element, for a coefficient of one."""
    _, components, slots = x.shape
    plane, one = components * slots, read(np.ones(lanes_of(x)), 0)
    for i in range(len(x) - 3):
        for slot in range(0, slots, lanes_of(x)):
            at = i * plane + slot
            a = _modes(x, at, row, plane)
            if components == 1:
                energy = _work(a, _conducted(a, one))
            else:
                b, c = _modes(x, at + slots, row, plane), _modes(x, at + 2 * slots, row, plane)
                on_a, on_b, on_c = _elastic(a, b, c, one, law)
                energy = _work(a, on_a) + _work(b, on_b) + _work(c, on_c)
            store(out, i * slots + slot, energy)


@kernel(nogil=True)
def restrict(first: int, last: int, fine: Array, rows: int, row: int, coarse: Array) -> None:
    """The transpose of `prolong`, for the coarse planes given. `rows` and `row` are the fine."""
    half, padded = np.float32(0.5), np.zeros((rows + 3, row + 3), np.float32)
    line, coarse_row = np.zeros(row + 3, np.float32), row // 2 + 1
    for i in range(first, last):
        before, weight = max(2 * i - 1, 0), np.float32(0.5 if i else 0.0)
        for component in range(fine.shape[1]):
            for j in range(rows):
                for k in range(row):
                    at = _index(j * row + k)
                    sides = weight * fine[before, component, at]
                    sides += half * fine[2 * i + 1, component, at]
                    padded[j + 1, k + 1] = fine[2 * i, component, at] + sides
            for j in range(rows // 2 + 1):
                for k in range(row + 3):
                    line[k] = padded[2 * j + 1, k] + half * (
                        padded[2 * j, k] + padded[2 * j + 2, k]
                    )
                for k in range(coarse_row):
                    value = line[2 * k + 1] + half * (line[2 * k] + line[2 * k + 2])
                    coarse[i, component, _index(j * coarse_row + k)] = value


@kernel(nogil=True)
def prolong(
    first: int, last: int, coarse: Array, rows: int, row: int, free: Array, fine: Array
) -> None:
    """Add the trilinear interpolation of `coarse` to the free unknowns of `fine`."""
    coarse_row = row // 2 + 1
    lines = np.zeros((rows // 2 + 1, 2 * coarse_row), np.float32)
    for i in range(first, last):
        for component in range(fine.shape[1]):
            for j in range(len(lines)):
                previous = np.float32(0)
                for k in range(coarse_row - 1, -1, -1):
                    at = _index(j * coarse_row + k)
                    value = coarse[i // 2, component, at] + coarse[(i + 1) // 2, component, at]
                    lines[j, _index(2 * k)], lines[j, _index(2 * k + 1)] = (
                        value + value,
                        value + previous,
                    )
                    previous = value
            for j in range(rows):
                for k in range(row):
                    at, value = _index(j * row + k), lines[j // 2, k] + lines[(j + 1) // 2, k]
                    fine[i, component, at] += np.float32(1 / 8) * free[i, component, at] * value
