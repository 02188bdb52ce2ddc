"""Network layers, weights files and tiled inference.

Clips are tensors of shape (B, T, C, H, W). Most layers take maps (N, C, H, W), in which N = B * T. The names of
submodules and parameters, and the order in which they are registered, are stored in weights files and training states.
"""
