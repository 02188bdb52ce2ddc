"""Switches for the stages of propagation, used by ablation benchmarks and by the methods built on `sltpvi`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stages:
    """The enabled stages of propagation."""

    mesh: bool = True
    """Estimate a mesh warp between frames. If False, every frame moves by the camera's affine transform."""
    layers: bool = True
    """Fit separate warps to the background and the foreground."""
    illumination: bool = True
    """Compensate for brightness changes between frames."""
    fusion: bool = True
    """Blend copied pixels with the hole's boundary."""
    backward: bool = True
    """Copy from later frames as well as from earlier ones."""
    far_frames: bool = True
    """Copy from `Window.references`."""
    source_weights: bool = True
    """Weight candidates by their features. If False, the two directions are weighted by temporal distance alone."""
    interpolation: bool = True
    """Interpolate across a narrow hole where its tracks are unreliable."""
    synthesis: bool = True
    """Synthesize texture where no frame has a source."""
    plate: bool = True
    """Fill the background from one image if the camera never reveals all of it."""
    temporal_smoothing: bool = True
    """Blend low-confidence pixels with the fills of the adjacent frames."""
    grain: bool = True
    """Add new grain to pixels copied from temporally distant frames."""
    image_prior: bool = False
    """Correct synthesized texture in narrow holes with the image inpainter. `auto` enables it."""
    inertia: bool = False
    """Add a fourth warp, whose flow in the holes is propagated through time. `auto` and the networks enable it."""
