"""The adapter that runs a trained video network as an inpainting method."""
