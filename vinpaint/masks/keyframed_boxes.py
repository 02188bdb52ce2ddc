"""Interpolate the key-framed rectangles of a `--boxes` CSV file."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from vinpaint.errors import InputError
from vinpaint.masks.box_file import read_box_file
from vinpaint.masks.boxes import Box
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.utils.geometry import Rect
from vinpaint.utils.tables import LineSummary

MAX_BOXES_PER_FRAME = 10_000
_BYTES_PER_ROW = 130
"""The peak memory per row, reached while the rows are sorted and linked."""
_DECIMAL_PLACES = 6
"""Interpolated boxes are rounded to this precision, so that a rounding error cannot add a pixel."""


class KeyframedBoxes:
    """Each id's box is interpolated linearly between its key frames or, if `hold` is true, is constant until the next.

    A row's box is visible from the row's frame until its stop frame, and is interpolated towards its target row.
    """

    def __init__(
        self, path: Path, geometry: DisplayGeometry, frame_count: int, hold: bool, max_bytes: int | None = None
    ) -> None:
        """`max_bytes` is the part of --max-memory that the rows may take."""
        self._label = f"--boxes {path}"
        self._geometry = geometry
        max_row_count = None if max_bytes is None else max_bytes // _BYTES_PER_ROW
        self._table = read_box_file(path, self._label, frame_count, geometry.display_size, max_row_count)
        self.notices = list(self._table.notices)
        self.memory_bytes = _BYTES_PER_ROW * len(self._table.frames)
        self._stop_frames = np.empty_like(self._table.frames)
        self._target_rows = np.arange(len(self._table.frames), dtype=np.int32)
        self._link_keys(frame_count, hold)
        box_rows = np.flatnonzero(self._table.boxes[:, 2]).astype(np.int32)
        self._box_rows = box_rows[np.argsort(self._table.frames[box_rows], kind="stable")]
        self._validate_box_count(frame_count)
        self._validate_visibility()

    def iterate_rects(self, frames: Iterable[int]) -> Iterator[list[Rect]]:
        """Yield the rectangles of each of `frames`, which must be ascending."""
        for _, boxes in self._interpolate_boxes(self._box_rows, frames):
            yield [self._geometry.map_box(Box("", *box)) for box in boxes.tolist()]

    def _interpolate_boxes(self, rows: np.ndarray, frames: Iterable[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield for each of `frames` the active ones of `rows`, which are sorted by frame, and their (N, 4) boxes."""
        table = self._table
        first_frames = table.frames[rows].astype(np.int64)
        active = rows[:0]
        started_count = 0
        for frame in frames:
            previous_count = started_count
            started_count = int(first_frames.searchsorted(frame, "right"))
            active = np.concatenate([active, rows[previous_count:started_count]])
            active = active[frame < self._stop_frames[active]]
            fractions = (frame - table.frames[active]) / (self._stop_frames[active] - table.frames[active])
            displacements = table.boxes[self._target_rows[active]] - table.boxes[active]
            yield active, (table.boxes[active] + fractions[:, None] * displacements).round(_DECIMAL_PLACES)

    def _link_keys(self, frame_count: int, hold: bool) -> None:
        """Set the stop frame and the target row of each row. A key is all the rows of one id on one frame."""
        table = self._table
        has_box = table.boxes[:, 2] > 0
        order = np.lexsort((~has_box, table.frames, table.id_indices)).astype(np.int32)
        starts_key = np.r_[True, (np.diff(table.id_indices[order]) != 0) | (np.diff(table.frames[order]) != 0)]
        key_indices = np.cumsum(starts_key, dtype=np.int32) - 1
        key_rows = order[starts_key]
        key_frames = table.frames[key_rows]
        key_ids = table.id_indices[key_rows]
        box_counts = np.bincount(key_indices[has_box[order]], minlength=len(key_rows)).astype(np.int32)

        has_next = np.r_[np.diff(key_ids) == 0, False]
        stop_frames = np.where(has_next, np.roll(key_frames, -1), frame_count if hold else key_frames + 1)
        self._stop_frames[order] = stop_frames[key_indices]
        if hold:
            return
        next_box_counts = np.roll(box_counts, -1)
        interpolates = has_next & (box_counts > 0) & (next_box_counts > 0) & (stop_frames > key_frames + 1)
        if len(ambiguous := np.flatnonzero(interpolates & ((box_counts > 1) | (next_box_counts > 1)))):
            raise InputError(
                f"{self._label}: between frames {key_frames[ambiguous[0]]} and {stop_frames[ambiguous[0]]} the "
                "correspondence of the boxes is ambiguous; give each an id, or use --hold"
            )
        self._target_rows[key_rows[interpolates]] = np.roll(key_rows, -1)[interpolates]
        # A misspelt id has a single key.
        if len(single_key_ids := np.flatnonzero(np.bincount(key_ids) == 1)):
            self.notices.append(
                f"{self._label}: an id with one key is on that frame alone "
                f"({len(single_key_ids)} in all, such as {table.ids[single_key_ids[0]]!r})"
            )

    def _validate_box_count(self, frame_count: int) -> None:
        started_counts = np.bincount(self._table.frames[self._box_rows], minlength=frame_count + 1)
        stopped_counts = np.bincount(self._stop_frames[self._box_rows], minlength=frame_count + 1)
        box_counts = np.cumsum(started_counts - stopped_counts)
        if box_counts.max() > MAX_BOXES_PER_FRAME:
            raise InputError(
                f"{self._label} has {box_counts.max():,} boxes on frame {box_counts.argmax()}, "
                f"and the limit is {MAX_BOXES_PER_FRAME:,}"
            )

    def _validate_visibility(self) -> None:
        """Raise if an id is outside the frame on all its frames. A track may enter and leave the frame."""
        table = self._table
        rows = self._box_rows
        is_visible = self._intersects_frame(table.boxes) & (table.boxes[:, 2] > 0)
        id_is_visible = np.zeros(len(table.ids), bool)
        id_is_visible[table.id_indices[is_visible]] = True
        # A box may also cross the frame between two keys that are both outside.
        crossing_rows = rows[~is_visible[rows] & (self._target_rows[rows] != rows)]
        crossing_rows = crossing_rows[~id_is_visible[table.id_indices[crossing_rows]]]
        frames = range(self._stop_frames[crossing_rows].max(initial=0))
        for active, boxes in self._interpolate_boxes(crossing_rows, frames):
            id_is_visible[table.id_indices[active[self._intersects_frame(boxes)]]] = True
        if len(hidden_rows := rows[~id_is_visible[table.id_indices[rows]]]):
            row = hidden_rows.min()
            box_id = table.ids[table.id_indices[row]]
            subject = f"the id {box_id!r} is never" if box_id else "no box without an id is"
            raise InputError(
                f"{self._label}, line {table.line_numbers[row]}: {subject} inside the frame, which is {self._geometry}"
            )
        if "" in table.ids:
            self._report_hidden_boxes(rows[~is_visible[rows] & (table.id_indices[rows] == table.ids.index(""))])

    def _report_hidden_boxes(self, rows: np.ndarray) -> None:
        """Add a notice for those of `rows`, which have no id and are outside the frame, that no motion involves."""
        is_target = np.bincount(self._target_rows, minlength=len(self._target_rows)) > 1
        lines = LineSummary()
        for row in np.sort(rows[(self._target_rows[rows] == rows) & ~is_target[rows]]):
            lines.add_line(int(self._table.line_numbers[row]))
        if lines:
            self.notices.append(f"{self._label}, {lines}: the box is outside the frame, which is {self._geometry}")

    def _intersects_frame(self, boxes: np.ndarray) -> np.ndarray:
        x, y, width, height = boxes.T
        return (
            (x < self._geometry.display_size[0])
            & (y < self._geometry.display_size[1])
            & (x + width > 0)
            & (y + height > 0)
        )
