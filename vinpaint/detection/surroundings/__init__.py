"""Find what belongs to an object outside its mask: held and blurred parts, its shadow and its reflection.

All of it is measured against a background model, and distances are in pixels at the analysis resolution.
"""
