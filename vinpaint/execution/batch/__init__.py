"""Batches: one job applied to the clips in a directory, or to the clips that a manifest lists."""

from vinpaint.execution.batch.listing import list_batch
from vinpaint.execution.batch.runner import run_batch
from vinpaint.execution.batch.summary import Summary

__all__ = ["Summary", "list_batch", "run_batch"]
