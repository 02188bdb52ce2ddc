"""The runner of every filling job: analyze the clip, render it, and write the report."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from vinpaint import methods, pipeline
from vinpaint.config.values import parse_file_path
from vinpaint.errors import InputError, JobError
from vinpaint.jobs import report
from vinpaint.jobs.configuration import JobConfig
from vinpaint.jobs.feathering import feather_frames, list_feather_notices
from vinpaint.jobs.protocol import Environment, MaskProvider, MaskStream, Renderer, RenderSetup
from vinpaint.jobs.sinks import FrameConsumer, OutputSpec, find_unread_frames
from vinpaint.utils.files import translate_disk_full
from vinpaint.utils.text import format_names


class JobRunner:
    """Fills the masks of `mask_provider` with `renderer`. The constructor validates the outputs and writes nothing."""

    def __init__(self, config: JobConfig, mask_provider: MaskProvider, renderer: Renderer) -> None:
        self.config = config
        self._mask_provider = mask_provider
        self._renderer = renderer
        self._sinks = renderer.plan_sinks()
        self.settings = config.resolve_settings(mask_provider.settings)
        for notice in list_feather_notices(config.options, self.settings["grow"]):
            config.notify(notice)
        self.input_paths = [*config.clip_paths, *mask_provider.input_paths]
        self.outputs = [sink.output for sink in self._sinks]
        if config.options.report is not None:
            self.outputs.append(OutputSpec("--report", parse_file_path("--report", config.options.report)))

    def list_format_notices(self) -> list[str]:
        """Return the notices about what decoding the clip and encoding the outputs convert or omit."""
        return [*self.config.clip.notices, *(notice for sink in self._sinks for notice in sink.notices)]

    def run(self, method: methods.Method, environment: Environment) -> report.Report | np.ndarray:
        """Write the outputs to their staging paths. Return the report, or the result array if the clip is an array."""
        config = self.config
        array_result = None
        array_consumers = []
        if isinstance(config.source, np.ndarray):
            array_result, array_consumer = self._renderer.create_array_result(config.source)
            array_consumers.append(array_consumer)

        needs = methods.get_needs(method)
        fill_cache = environment.fill_cache
        for attempt in count():
            work_dir = environment.work_dir / f"attempt-{attempt}"
            work_dir.mkdir()
            with config.stopwatch.measure("survey"), self._mask_provider.open_masks(environment, needs) as mask_stream:
                setup = self._renderer.prepare_render(mask_stream, work_dir)
                plan = self._analyze_clip(setup.mask_stream, needs, work_dir)
            if setup.correct_frames:
                plan.is_changed[config.fill_range.start : config.fill_range.stop] = True
            revise_masks = setup.mask_stream.revise_masks
            if revise_masks and fill_cache is None:
                fill_cache = pipeline.FillCache(environment.work_dir / "fills")
            with config.stopwatch.measure("render"), ExitStack() as stack:
                sinks = [sink.plan_copying(plan.is_changed) if sink.plan_copying else sink for sink in self._sinks]
                plan = replace(plan, fill_cache=fill_cache, unread_indices=find_unread_frames(sinks, plan.is_changed))
                staging_paths = environment.staging_paths
                consumers = [stack.enter_context(sink.open(staging_paths[sink.output.option])) for sink in sinks]
                consumers = [setup.mask_stream.inspect_frame, *consumers, *array_consumers]
                # The journal holds the fills of the first attempt's masks.
                journal = None if attempt else environment.open_journal(plan, setup.render)
                entries = self._render_frames(setup, plan, method, journal, consumers)
            if revise_masks is None or not revise_masks():
                break

        job_report = self._create_report(plan, entries)
        job_report["copied_frames"] = sum(len(sink.copied_indices) for sink in sinks)
        if environment.fill_cache:
            job_report["reused_frames"] = environment.fill_cache.count_reused_frames()
            environment.fill_cache.delete_superseded_entries(config.fill_range)
        self._mask_provider.extend_report(job_report)
        setup.extend_report(job_report)
        if config.options.report is not None:
            with translate_disk_full(f"--report {config.options.report}"):
                report.write_report(job_report, environment.staging_paths["--report"])
        return job_report if array_result is None else array_result

    def _analyze_clip(self, stream: MaskStream, needs: methods.Needs, work_dir: Path) -> pipeline.RenderPlan:
        config = self.config
        plan = pipeline.analyze_clip(
            config.clip,
            stream.masks,
            work_dir,
            span=config.fill_range,
            known_range=stream.known_range,
            needs=needs,
            max_memory_bytes=config.max_memory_bytes,
            reserved_bytes=stream.reserved_bytes + sum(sink.memory_bytes for sink in self._sinks),
            observe_frame=stream.observe_frame,
            protected=stream.protected_masks,
            plates=stream.plates,
            finds_residuals=stream.finds_residuals,
            skips_frames=any(sink.plan_copying for sink in self._sinks),
            progress=partial(config.report_progress, "survey"),
        )
        for notice in plan.notices if stream.reports_residuals else ():
            config.notify(notice)
        if stream.empty_error_message and not plan.windows and not plan.holes.repaired.pixel_counts.any():
            raise InputError(stream.empty_error_message)
        return plan

    def _render_frames(
        self,
        setup: RenderSetup,
        plan: pipeline.RenderPlan,
        method: methods.Method,
        journal: pipeline.Journal | None,
        consumers: Sequence[FrameConsumer],
    ) -> list[report.FrameEntry]:
        """Pass each rendered frame to `consumers`, and return the frames' report entries."""
        config = self.config
        frame_count = len(config.output_range)
        entries: list[report.FrameEntry] = []
        config.report_progress("fill", 0, frame_count)
        rendered_frames = setup.render(plan, method=method, frames=config.output_range, journal=journal)
        if config.options.feather:
            rendered_frames = feather_frames(rendered_frames, config.clip, plan.holes.protected, config.options.feather)
        if setup.correct_frames:
            rendered_frames = setup.correct_frames(plan, rendered_frames)
        with closing(rendered_frames):
            for rendered in rendered_frames:
                with config.stopwatch.measure("write"):
                    for consume in consumers:
                        consume(rendered)
                entries.append(report.create_frame_entry(rendered))
                config.report_progress("fill", len(entries), frame_count)
        if len(entries) != frame_count:
            raise JobError(f"only {len(entries)} of {frame_count} frames were rendered")
        return entries

    def _create_report(self, plan: pipeline.RenderPlan, entries: list[report.FrameEntry]) -> report.Report:
        config = self.config
        for notice in config.clip.notices:  # Some arise only as frames are decoded.
            config.notify(notice)
        concealed = sorted(int(index) for index in config.clip.concealed_indices if index in config.output_range)
        if concealed:
            config.notify(f"damaged frames are kept as the decoder concealed them: {format_names(concealed)}")
        empty_report = report.create_empty_report(
            config.options.job_name, self.settings, config.clip, config.notify.messages, config.stopwatch
        )
        return empty_report | {
            "cuts": [int(cut) for cut in plan.cuts],
            "concealed_frames": concealed,
            "stage_seconds": report.round_seconds(plan.seconds),
            "repairs": report.sum_counts(entry["repairs"] for entry in entries),
            "stretches": report.find_method_ranges(entries),
            "least_certain": report.find_least_certain_frames(entries),
            "frames": entries,
        }
