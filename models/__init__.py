"""The shipped weights, installed as `vinpaint.models`."""
