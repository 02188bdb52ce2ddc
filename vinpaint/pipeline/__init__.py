"""The two passes over a clip: `analyze_clip` builds a plan, and `render_clip` executes it at full resolution."""

from vinpaint.pipeline.analysis import RenderPlan, analyze_clip
from vinpaint.pipeline.fill_cache import FillCache
from vinpaint.pipeline.journal import Journal
from vinpaint.pipeline.plates import PlateImage
from vinpaint.pipeline.rendering import RenderedFrame, render_clip
from vinpaint.pipeline.shots import find_cuts

__all__ = [
    "FillCache",
    "Journal",
    "PlateImage",
    "RenderPlan",
    "RenderedFrame",
    "analyze_clip",
    "find_cuts",
    "render_clip",
]
