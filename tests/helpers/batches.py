"""Options and result inspection for the tests of batches."""

from pathlib import Path

from tests.helpers.clips import snapshot_directory

JOB_OPTIONS = {"boxes": ["16,20,12,16"], "method": "sltpvi"}


def get_statuses(summary):
    """Return the status of each clip in a batch `summary`, by name."""
    return {clip["name"]: clip["status"] for clip in summary["clips"]}


def list_files(directory):
    """Return the sorted relative paths of the files under `directory`, except vinpaint's state and temporary files."""
    snapshot = snapshot_directory(Path(directory))
    return sorted(name for name, data in snapshot.items() if data is not None and ".vinpaint" not in name)
