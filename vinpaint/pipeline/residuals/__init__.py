"""Residuals: parts of a masked object that are visible on frames whose mask misses them.

A method must not copy from a residual, or the object returns in every frame that is filled from there. The search
starts where a mask starts, ends or loses a part (`releases`), requires that the masked pixels there hold an object
(`histograms`, `templates`), and tracks that object through the unmasked frames (`tracking`).
"""

from vinpaint.pipeline.residuals.search import ResidualSearch

__all__ = ["ResidualSearch"]
