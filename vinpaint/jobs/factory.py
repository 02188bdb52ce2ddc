"""Create the job that an options object describes."""

from vinpaint.config.options import AnyJobOptions, InpaintOptions, RemovalOptions, RestoreOptions, validate_options
from vinpaint.jobs.inpaint import create_inpaint_job
from vinpaint.jobs.runner import JobRunner
lazy from vinpaint.jobs.preview import PreviewJob
lazy from vinpaint.jobs.project_inputs import apply_project_options
lazy from vinpaint.jobs.remove_object import create_removal_job
lazy from vinpaint.jobs.restore import create_restore_job


def create_job(options: AnyJobOptions) -> JobRunner | PreviewJob:
    """Read the inputs' headers, and raise `InputError` for every fault that shows without decoding the clip."""
    if isinstance(options, RemovalOptions):
        options = apply_project_options(options)
    validate_options(options)
    match options:
        case InpaintOptions():
            return create_inpaint_job(options)
        case RemovalOptions():
            return create_removal_job(options) if options.preview is None else PreviewJob(options)
        case RestoreOptions():
            return create_restore_job(options)
