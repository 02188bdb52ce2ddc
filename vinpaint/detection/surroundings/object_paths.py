"""Link the objects of consecutive frames into paths, and align frames on the ground below an object."""

import math
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.detection.surroundings.evidence import ObjectShape

_MAX_STEP = 2
"""An object moves less than this between two frames, in multiples of its `Pose.scale`."""


class Pose(NamedTuple):
    """The position and size of one object on one frame."""

    x: float
    """The column of its centroid."""
    bottom: int
    scale: float
    """The square root of its area."""
    camera_offset: float = 0.0
    """The rows by which the camera has moved the ground below the object down since its path began."""


def measure_pose(shape: ObjectShape) -> Pose:
    _, columns = np.nonzero(shape.mask[shape.box.slices])
    return Pose(shape.box.x + float(columns.mean()), shape.box.bottom, math.sqrt(len(columns)))


class PathLinker:
    """Assigns the poses of a shot's frames, in order, to numbered paths."""

    def __init__(self) -> None:
        self._path_numbers = count()
        self._previous: dict[int, Pose] = {}
        self._transform = np.eye(3)

    def link_poses(self, poses: Sequence[Pose], transform_to_next: np.ndarray) -> dict[int, Pose]:
        """Return `poses` in order, each under the path of the nearest previous pose, or under a new path."""
        linked = {}
        for pose in poses:
            distances = {path: math.dist(previous[:2], pose[:2]) for path, previous in self._previous.items()}
            if min(distances.values(), default=math.inf) > _MAX_STEP * pose.scale:
                linked[next(self._path_numbers)] = pose
                continue
            path = min(distances, key=distances.__getitem__)
            previous = self._previous.pop(path)
            moved_row = cv2.perspectiveTransform(np.array([[previous[:2]]], float), self._transform)[0, 0, 1]
            linked[path] = pose._replace(camera_offset=previous.camera_offset + moved_row - previous.bottom)
        self._previous = dict(linked)
        self._transform = transform_to_next
        return linked


def estimate_ground_rows(poses: Sequence[Pose], max_jump_frame_count: int) -> np.ndarray:
    """Return the row of the ground below each of the consecutive `poses`: the object's bottom, except in a jump."""
    camera_offsets = np.array([pose.camera_offset for pose in poses])
    rows = np.pad([pose.bottom for pose in poses] - camera_offsets, max_jump_frame_count, "edge")
    closed = cv2.morphologyEx(rows[None], cv2.MORPH_CLOSE, np.ones((1, max_jump_frame_count | 1), np.uint8))
    return closed[0, max_jump_frame_count:-max_jump_frame_count] + camera_offsets


def compute_alignment(source: Pose, source_row: float, target: Pose, target_row: float) -> np.ndarray:
    """Return the 2x3 matrix that moves and scales the object at `source`, above `source_row`, onto `target`."""
    scale = target.scale / source.scale
    return np.array([[scale, 0, target.x - scale * source.x], [0, scale, target_row - scale * source_row]])
