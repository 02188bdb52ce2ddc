"""Collect and log the notices about what a job converts, scales or omits."""

import logging

from vinpaint.utils.devices import FALLBACK_NOTICES
from vinpaint.utils.text import escape_unprintable


class NoticeLog:
    """A callable that logs each distinct notice once, and keeps it for the report."""

    def __init__(self) -> None:
        self._notices: list[str] = []
        self._first_fallback_index = len(FALLBACK_NOTICES)

    @property
    def messages(self) -> list[str]:
        """The notices so far, followed by the CPU fallbacks that `devices` has logged since this log was created."""
        return list(dict.fromkeys([*self._notices, *FALLBACK_NOTICES[self._first_fallback_index :]]))

    def __call__(self, notice: str) -> None:
        if notice not in self._notices:
            self._notices.append(notice)
            logging.getLogger("vinpaint").warning("%s", escape_unprintable(notice))
