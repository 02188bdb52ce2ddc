"""Staged outputs, checkpoints, batches and worker pools."""
