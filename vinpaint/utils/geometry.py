"""Axis-aligned rectangles in integer pixel coordinates."""

from typing import NamedTuple


class Rect(NamedTuple):
    """Columns `x` to `x + width - 1` of rows `y` to `y + height - 1`. The origin is the top left pixel."""

    x: int
    y: int
    width: int
    height: int

    @property
    def right(self) -> int:
        """The first column after the rectangle."""
        return self.x + self.width

    @property
    def bottom(self) -> int:
        """The first row after the rectangle."""
        return self.y + self.height

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        """The index of the rectangle in a (height, width, ...) array, which must contain all of it."""
        return slice(self.y, self.bottom), slice(self.x, self.right)

    def expand(self, margin_px: int) -> Rect:
        """Return the rectangle with `margin_px` added on all four sides."""
        return self.pad(margin_px, margin_px)

    def pad(self, horizontal_px: float, vertical_px: float) -> Rect:
        """Return the rectangle with `horizontal_px` added left and right and `vertical_px` above and below, rounded."""
        pad_x = round(horizontal_px)
        pad_y = round(vertical_px)
        return Rect(self.x - pad_x, self.y - pad_y, self.width + 2 * pad_x, self.height + 2 * pad_y)

    def align_origin(self, step_px: int) -> Rect:
        """Return the rectangle extended left and up until `x` and `y` are multiples of `step_px`."""
        pad_left = self.x % step_px
        pad_top = self.y % step_px
        return Rect(self.x - pad_left, self.y - pad_top, self.width + pad_left, self.height + pad_top)

    def scale(self, factor: int) -> Rect:
        """Return the rectangle with its position and size multiplied by `factor`."""
        return Rect(self.x * factor, self.y * factor, self.width * factor, self.height * factor)

    def to_relative(self, outer: Rect) -> Rect:
        """Return the rectangle in coordinates whose origin is the top left corner of `outer`."""
        return Rect(self.x - outer.x, self.y - outer.y, self.width, self.height)

    def to_absolute(self, outer: Rect) -> Rect:
        """Return the rectangle, given relative to `outer`, in the coordinates of `outer`. Inverts `to_relative`."""
        return Rect(self.x + outer.x, self.y + outer.y, self.width, self.height)

    def union(self, other: Rect) -> Rect:
        """Return the bounding rectangle of this rectangle and `other`."""
        x = min(self.x, other.x)
        y = min(self.y, other.y)
        return Rect(x, y, max(self.right, other.right) - x, max(self.bottom, other.bottom) - y)

    def intersection(self, other: Rect) -> Rect:
        """Return the overlap of this rectangle and `other`. Its area is 0 if they are disjoint."""
        x = max(self.x, other.x)
        y = max(self.y, other.y)
        return Rect(x, y, max(min(self.right, other.right) - x, 0), max(min(self.bottom, other.bottom) - y, 0))
