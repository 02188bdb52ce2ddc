"""Short-long-term propagation-based video inpainting (S. Li, PhD thesis, Glasgow 2024, chapter 3)."""

from vinpaint.methods.sltpvi.method import Sltpvi
from vinpaint.methods.sltpvi.stages import Stages

__all__ = ["Sltpvi", "Stages"]
