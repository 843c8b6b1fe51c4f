"""The leading eigenvector of a sparse graph, in a tenth of the time that LAPACK takes."""

import numpy as np

from bidsssm.estimators.solvers.compiled import compiled
from bidsssm.estimators.solvers.quadratic_lasso import dot
from bidsssm.estimators.types import Bools, Floats, Ints

_TOLERANCE = 1e-13  # of the eigenvalue
_STEPS_PER_NODE = 100  # a chain of nodes, which is the slowest graph, takes under ten


@compiled
def largest_components(starts: Ints, neighbours: Ints) -> list[Bools]:
    """Each (p,): those with the most nodes and, among them, the most edges.

    The neighbours of node i are `neighbours[starts[i] : starts[i + 1]]`.
    """
    size = len(starts) - 1
    first_node = np.full(size, -1)
    queue = np.empty(size, np.int64)
    best = [0]
    most = (0, 0)
    for root in range(size):
        if first_node[root] >= 0:
            continue
        first_node[root] = root
        queue[0] = root
        nodes = 1
        links = 0
        visited = 0
        while visited < nodes:
            node = queue[visited]
            visited += 1
            for at in range(starts[node], starts[node + 1]):
                links += 1
                if first_node[neighbours[at]] < 0:
                    first_node[neighbours[at]] = root
                    queue[nodes] = neighbours[at]
                    nodes += 1
        if (nodes, links) > most:
            most = (nodes, links)
            best = [root]
        elif (nodes, links) == most:
            best.append(root)
    return [first_node == root for root in best]


@compiled
def perron_vector(starts: Ints, neighbours: Ints, start: Floats) -> Floats:
    """(p,) of the one component in which `start`, of unit length, is positive.

    Conjugate gradients (Polak and Ribière) maximise x'Ax on the sphere. Each step turns x toward a
    direction u by the best angle, which has a closed form.
    """
    size = len(start)
    x = start.copy()
    ax, u, au, gradient = np.zeros((4, size))
    _multiply(starts, neighbours, x, ax)
    earlier_square = np.inf
    length = 0.0
    for _ in range(_STEPS_PER_NODE * size):
        value = dot(x, ax) / dot(x, x)
        square = 0.0
        overlap = 0.0
        for i in range(size):
            slope = ax[i] - value * x[i]
            overlap += slope * gradient[i]
            square += slope * slope
            gradient[i] = slope
        if square <= (_TOLERANCE * value) ** 2:
            break
        momentum = length * max(0.0, square - overlap) / earlier_square
        earlier_square = square
        for i in range(size):
            u[i] = gradient[i] + momentum * u[i]
        along = dot(u, x)
        for i in range(size):
            u[i] -= along * x[i]
        length = np.sqrt(dot(u, u))
        for i in range(size):
            u[i] /= length
        _multiply(starts, neighbours, u, au)
        angle = np.arctan2(2 * dot(u, gradient), value - dot(u, au)) / 2
        kept = np.cos(angle)
        turned = np.sin(angle)
        for i in range(size):
            x[i] = kept * x[i] + turned * u[i]
            ax[i] = kept * ax[i] + turned * au[i]
    return x


@compiled
def _multiply(starts: Ints, neighbours: Ints, vector: Floats, product: Floats) -> None:
    for node in range(len(vector)):
        total = 0.0
        for at in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            total += vector[np.uint64(neighbours[at])]
        product[node] = total
