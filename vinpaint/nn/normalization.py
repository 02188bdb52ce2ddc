"""The constants with which the U-Nets scale their inputs and features. This module does not import PyTorch."""

MEAN_INTENSITY = 0.45
INPUT_GAIN = 4.0
"""Brings intensities in [0, 1] to about unit variance."""
RMS_EPSILON = 1e-4
