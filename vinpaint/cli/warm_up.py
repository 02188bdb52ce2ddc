"""`vinpaint warmup`."""

from vinpaint.cli.terminal import display_progress


def warm_up() -> None:
    """Compile the kernels now, so that the first job starts at once. For container images and CI.

    The compiled code is specific to the processor model. NUMBA_CACHE_DIR selects the directory that holds it.
    """
    from vinpaint.jobs.warm_up import warm_up_kernels

    with display_progress(quiet=False):
        warm_up_kernels()
