"""Hierarchical sparse Transformer for video inpainting: chapter 5 of S. Li's thesis (Glasgow, 2024)."""

from vinpaint.methods.hstvi.network import Hstvi

__all__ = ["Hstvi"]
