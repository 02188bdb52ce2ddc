"""Detect what `remove-object` removes: prompted objects, moving objects, overlays and shadows."""
