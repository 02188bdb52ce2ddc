"""Recover the background under translucent overlays by inverting their blend. Only the opaque rest is filled."""

from vinpaint.restoration.unblending.planning import UnblendPlan, plan_unblending
from vinpaint.restoration.unblending.rendering import MatteSource, create_frame_observer, render_unblended
from vinpaint.restoration.unblending.shadow_mattes import ShadowMattes

__all__ = ["MatteSource", "ShadowMattes", "UnblendPlan", "create_frame_observer", "plan_unblending", "render_unblended"]
