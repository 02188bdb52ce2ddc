"""The job runner, and the mask providers and renderers with which it runs `inpaint`, `remove-object` and `restore`."""
