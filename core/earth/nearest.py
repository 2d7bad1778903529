"""The distance from points to the nearest of many short segments."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from divshift.earth.space import Floats, over_the_surface
from divshift.kernels import compiled

LEAF_SEGMENTS = 8


@dataclass(frozen=True)
class Segments:
    """A binary tree of boxes in space. Node n has the children 2n and 2n + 1, and the last half are leaves."""

    leaves: Floats  # leaf x segment x end x axis
    boxes: Floats  # node x (low, high) x axis

    @classmethod
    def of(cls, starts: Floats, ends: Floats) -> Self:
        # The number of leaves is the least power of two that holds every segment.
        count = 1 << ((len(starts) - 1) // LEAF_SEGMENTS).bit_length()
        per_leaf = math.ceil(len(starts) / count)
        # Some come twice, so that all leaves are full.
        order = np.resize(np.arange(len(starts)), (1, count * per_leaf))
        while len(order) < count:
            # As in a k-d tree, each node is split at the median of its widest axis, which a sample shows.
            stride = max(order.shape[1] // LEAF_SEGMENTS, 1)
            sample = starts[order[:, ::stride]]
            widest_axis = np.ptp(sample, axis=1).argmax(axis=1)
            along_widest = starts[order, widest_axis[:, None]]
            halves = np.argpartition(along_widest, order.shape[1] // 2, axis=1)
            order = np.take_along_axis(order, halves, axis=1).reshape(2 * len(order), -1)
        leaves = np.stack([starts[order], ends[order]], axis=2)
        return cls(leaves, _boxes(leaves))

    def metres_to(self, points: Floats) -> Floats:
        return over_the_surface(np.sqrt(_least_squared(self.leaves, self.boxes, points)))


@compiled
def _boxes(leaves: Floats) -> Floats:
    boxes = np.empty((2 * len(leaves), 2, 3))
    for node in range(len(boxes) - 1, 0, -1):
        held = leaves[node - len(leaves)] if node >= len(leaves) else boxes[2 * node : 2 * node + 2]
        for axis in range(3):
            boxes[node, 0, axis] = held[:, :, axis].min()
            boxes[node, 1, axis] = held[:, :, axis].max()
    return boxes


@compiled
def _least_squared(leaves: Floats, boxes: Floats, points: Floats) -> Floats:
    """Find each point's least squared distance by branch and bound, with a stack of the nodes that are waiting."""
    least = np.empty(len(points))
    waiting = np.empty(64, np.int64)
    gaps = np.empty(64)
    for row in range(len(points)):
        point = (points[row, 0], points[row, 1], points[row, 2])
        best = np.inf
        waiting[0] = 1
        gaps[0] = 0.0
        depth = 1
        while depth:
            depth -= 1
            node = waiting[depth]
            if gaps[depth] >= best:
                continue
            if node >= len(leaves):
                for segment in range(leaves.shape[1]):
                    best = min(best, _to_segment(leaves, node - len(leaves), segment, point))
            else:
                left = _to_box(boxes, 2 * node, point)
                right = _to_box(boxes, 2 * node + 1, point)
                # The nearer child is looked at first.
                waiting[depth] = 2 * node + (left <= right)
                waiting[depth + 1] = 2 * node + (left > right)
                gaps[depth] = max(left, right)
                gaps[depth + 1] = min(left, right)
                depth += 2
        least[row] = best
    return least


@compiled
def _to_box(boxes: Floats, node: int, point: tuple[float, float, float]) -> float:
    squared = 0.0
    for axis in range(3):
        squared += max(boxes[node, 0, axis] - point[axis], point[axis] - boxes[node, 1, axis], 0.0) ** 2
    return squared


@compiled
def _to_segment(leaves: Floats, leaf: int, segment: int, point: tuple[float, float, float]) -> float:
    length = along = squared = 0.0
    for axis in range(3):
        start = leaves[leaf, segment, 0, axis]
        step = leaves[leaf, segment, 1, axis] - start
        offset = point[axis] - start
        length = length + step**2
        along = along + step * offset
        squared = squared + offset**2
    share = min(max(along / length, 0.0), 1.0) if length else 0.0
    return max(squared - share * (2 * along - share * length), 0.0)
