"""The elimination plan of a grid: nested dissection, made once and shared by every solve.

Elements are halved recursively into a binary tree of *fronts*. An unknown is a *pivot* of the
smallest front that holds all its elements, and its *rank* is its place in the elimination. Every
front lists its columns by rank and ends with the right-hand side, which is carried as one more
column so that factorizing also does the forward substitution.
"""

from typing import NamedTuple

import numpy as np

from engiopt_flow.system.arrays import Array

# The columns of `Plan.fronts`.
START, SIZE, PIVOTS, LEFT, RIGHT, SLOT = range(6)
LEAF_CELLS = 10


class Plan(NamedTuple):
    fronts: Array
    """One row for each front, children before parents. SLOT names where its update is kept."""
    columns: Array
    """The ranks of all fronts' columns, one front after another."""
    in_parent: Array
    """For each of `columns` that is no pivot, its position in the parent front."""
    entry_start: Array
    """For each rank, where its row starts in the three arrays of matrix entries."""
    entry_column: Array
    entry_element: Array
    entry_weight: Array
    dofs: Array
    """The degree of freedom of each rank."""


def _leaves(cells: Array) -> tuple[Array, int]:
    """Each element's leaf, whose bits are its path from the root, and the tree's depth."""
    extent = cells.max(axis=0) + 1
    cuts = np.zeros(len(extent), np.int64)
    leaf = np.zeros(len(cells), np.int64)
    while np.prod(extent / 2**cuts) > LEAF_CELLS:
        axis = np.argmax(extent / 2**cuts)
        cuts[axis] += 1
        leaf = 2 * leaf + (cells[:, axis] * 2 ** cuts[axis] // extent[axis]) % 2
    return leaf, int(cuts.sum())


def make_plan(
    element_dofs: Array, element_matrix: Array, cells: Array, free: Array, kept: Array | None = None
) -> Plan:
    """Plan K = sum of coefficient[e] * element_matrix over the `free` degrees of freedom.

    `element_dofs` is (elements, k), `element_matrix` (k, k), and `cells` (elements, axes) holds
    each element's integer position on the grid. Those that are `kept` come last, and are no pivots.
    """
    leaf, depth = _leaves(cells)
    element, corner = np.nonzero(free[element_dofs])
    dof = element_dofs[element, corner]

    # Tree nodes are numbered as in a heap: node n has the children 2n and 2n + 1.
    leaf += 2**depth
    lowest, highest = np.full(len(free), 2 ** (depth + 1)), np.zeros(len(free), np.int64)
    np.minimum.at(lowest, dof, leaf[element])
    np.maximum.at(highest, dof, leaf[element])
    owner = highest >> np.frexp(lowest ^ highest)[1]
    kept = np.zeros_like(free) if kept is None else kept
    owner[kept] = 1

    nodes = np.arange(1, 2 ** (depth + 1))
    height = depth + 1 - np.frexp(nodes)[1]
    nodes = nodes[np.lexsort((height, (nodes + 1) << height))]
    front_of = np.full(2 ** (depth + 2), -1)
    front_of[nodes] = np.arange(len(nodes))

    dofs = np.flatnonzero(free)
    dofs = dofs[np.argsort(front_of[owner[dofs]] + kept[dofs], kind="stable")]
    rank = np.full(len(free), -1)
    rank[dofs] = np.arange(len(dofs))

    # A (front, rank) pair is one sortable key, so a search finds any column's position.
    stride = len(dofs) + 1
    found = [np.arange(len(nodes)) * stride + len(dofs)]
    node, ranks = leaf[element], rank[dof]
    while len(node):
        found.append(np.unique(front_of[node] * stride + ranks))
        node, ranks = nodes[found[-1] // stride], found[-1] % stride
        passed_up = owner[dofs[ranks]] != node
        node, ranks = node[passed_up] // 2, ranks[passed_up]
    keys = np.sort(np.concatenate(found))
    start = np.searchsorted(keys, np.arange(len(nodes) + 1) * stride)

    def position(front: Array, column: Array) -> Array:
        return (np.searchsorted(keys, front * stride + column) - start[front]).astype(np.uint32)

    element_ranks = rank[element_dofs]
    rows = element_ranks[element, corner]
    by_row = np.argsort(rows, kind="stable")
    element, corner, rows = element[by_row], corner[by_row], rows[by_row]
    entry, other = np.nonzero(element_ranks[element] >= rows[:, None])
    element, corner, rows = element[entry], corner[entry], rows[entry]

    pivots = np.bincount(front_of[owner[dofs[~kept[dofs]]]], minlength=len(nodes))
    slot = 2 * np.frexp(nodes)[1] + nodes % 2
    children = front_of[2 * nodes], front_of[2 * nodes + 1]
    return Plan(
        fronts=np.column_stack([start[:-1], np.diff(start), pivots, *children, slot]),
        columns=(keys % stride).astype(np.uint32),
        in_parent=position(front_of[np.maximum(nodes[keys // stride] // 2, 1)], keys % stride),
        entry_start=np.searchsorted(rows, np.arange(stride)),
        entry_column=position(front_of[owner[dofs[rows]]], element_ranks[element, other]),
        entry_element=element.astype(np.uint32),
        entry_weight=element_matrix[corner, other],
        dofs=dofs,
    )
