"""Quality metrics on arrays. Frames are (H, W, 3) RGB as uint8 or uint16, and masks are (H, W) bool.

Only `lpips` and `i3d` import torch.
"""
