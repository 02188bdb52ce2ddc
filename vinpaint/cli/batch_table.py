"""Print the outcomes of a batch as a table on stdout."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from vinpaint.cli.terminal import UNLIMITED_WIDTH
from vinpaint.execution.batch.summary import Summary
from vinpaint.utils.text import escape_unprintable

_STYLES_BY_STATUS = {"done": "green", "skipped": "dim", "failed": "bold red", "planned": "bold"}


def print_batch_table(summary: Summary) -> None:
    """Print a row for each clip. Long cells wrap in a terminal, and stay on one line in a file."""
    console = Console()
    console.size = (console.width if console.is_terminal else UNLIMITED_WIDTH, console.height)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in "clip", "status", "seconds", "output or cause":
        table.add_column(title, overflow="fold", justify="right" if title == "seconds" else "left")
    for outcome in summary["clips"]:
        table.add_row(
            Text(escape_unprintable(outcome["name"])),
            Text(outcome["status"], _STYLES_BY_STATUS[outcome["status"]]),
            f"{outcome['report']['seconds']['total']:.1f}" if outcome["report"] else "",
            Text(escape_unprintable(outcome["error"] or ", ".join(outcome["outputs"]))),
        )
    console.print(table)
