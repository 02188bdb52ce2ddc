"""Training the networks: data generation, losses, the training loop and its front end.

Only `frontend`, `footage_reader` and their counterparts in `priors` use `vinpaint.media`. The rest runs without av.
"""
