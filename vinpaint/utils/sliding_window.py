"""Iteration over a stream with a bounded number of preceding and following items."""

from collections import deque
from collections.abc import Iterable, Iterator


def iterate_with_neighbors[T](items: Iterable[T], radius: int) -> Iterator[tuple[list[T], T, list[T]]]:
    """Yield (preceding, item, following) for each item. Both lists hold up to `radius` items, the nearest first."""
    history: deque[T] = deque(maxlen=radius)
    pending: deque[T] = deque()

    def pop_window() -> tuple[list[T], T, list[T]]:
        preceding = list(history)
        current = pending.popleft()
        history.appendleft(current)
        return preceding, current, list(pending)

    for item in items:
        pending.append(item)
        if len(pending) > radius:
            yield pop_window()
    while pending:
        yield pop_window()
