"""Depth-guided deep video inpainting: chapter 4 of S. Li's thesis (Glasgow, 2024)."""

from vinpaint.methods.dgdvi.network import Dgdvi

__all__ = ["Dgdvi"]
