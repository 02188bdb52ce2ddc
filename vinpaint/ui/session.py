"""One clip under edit: its project file, its frames, its running job and its latest results."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

from filelock import FileLock, Timeout

from vinpaint import api
from vinpaint.config.options import ProgressCallback
from vinpaint.config.project import Project, format_project
from vinpaint.config.quantities import parse_rate
from vinpaint.config.values import resolve_work_parent
from vinpaint.errors import InputError
from vinpaint.execution.fingerprints import compute_input_fingerprint
from vinpaint.execution.scratch import create_work_directory, translate_unwritable
from vinpaint.jobs.project_inputs import compute_clip_identity
from vinpaint.jobs.prompt_preview import PreviewMasks, PromptPreview
from vinpaint.media import Clip, open_clip
from vinpaint.ui.background_job import BackgroundJob
from vinpaint.ui.frames import FrameSource
from vinpaint.ui.project_store import ConflictError, ProjectStore
from vinpaint.ui.render_command import create_render_keywords, format_command, has_frame_range
from vinpaint.ui.results import ResultStore
from vinpaint.utils.files import STATE_DIRECTORY, create_random_key
from vinpaint.utils.hashing import compute_content_digest


class EditSession:
    """Created by `open_session`. Its methods may be called from several threads."""

    def __init__(
        self, clip: Clip, clip_path: Path, project_path: Path, work_dir: Path, job_keywords: Mapping[str, Any]
    ) -> None:
        self.clip = clip
        self.clip_path = clip_path
        self.identity = compute_clip_identity(clip)
        self.project_store = ProjectStore(project_path, self.identity)
        self._work_dir = work_dir
        self._job_keywords = job_keywords
        self._job_lock = Lock()
        self._job: BackgroundJob | None = None
        self._preview_lock = Lock()
        self._preview: PromptPreview | None = None
        self._state_directory = project_path.parent / STATE_DIRECTORY / f"{project_path.name}.edit"
        with ExitStack() as stack:
            stack.enter_context(self._lock_project())
            self.results = ResultStore(self._state_directory, self.identity["fingerprint"])
            self.source_frames = FrameSource(clip, work_dir / "proxies", self._is_busy)
            stack.callback(self.source_frames.close)
            self.result_frames: FrameSource | None = None
            self._open_result_frames()
            stack.callback(self._close_result_frames)
            self._exit_stack = stack.pop_all()

    def close(self) -> None:
        with self._exit_stack:
            if self._job:
                self._job.request_cancellation()
                self._job.wait_until_finished()

    def describe_state(self) -> dict[str, Any]:
        """Return what changes during the session, as JSON types."""
        # The job is read first, so that a finished one is never reported together with the results before it.
        job_status = self._job.get_status() if self._job else None
        project, revision = self.project_store.read_snapshot()
        project_key = _compute_project_key(project)
        state: dict[str, Any] = {"revision": revision, "job": job_status}
        result_frames = self.result_frames
        for name, result in ("masks", self.results.masks), ("render", result_frames and self.results.render):
            state[name] = result and asdict(result) | {"is_current": result.project_key == project_key}
        if result_frames and state["render"]:
            state["render"]["last_index"] = result_frames.frame_range[-1]
        try:
            state["command"] = format_command(self._create_render_keywords(project))
        except InputError as error:
            state["command_error"] = str(error)
        return state | {"has_all_proxies": self.source_frames.proxies.is_complete}

    def prepare_segmenter(self, index: int) -> None:
        with self._preview_lock:
            self._get_preview(self.project_store.read_snapshot().project).prepare_frame(index)

    def preview_prompts(self, index: int) -> PreviewMasks:
        with self._preview_lock:
            project = self.project_store.read_snapshot().project
            masks = self.results.masks
            is_current = masks is not None and masks.project_key == _compute_project_key(project)
            tracked_mask = self.results.read_mask(index)
            return self._get_preview(project).compute_masks(project, index, tracked_mask, is_tracked_current=is_current)

    def start_tracking(self) -> None:
        """Compute the masks. A lost object is no failure here, because the user needs its masks to correct them."""
        project = self.project_store.read_snapshot().project
        keywords = {"clip": self.clip_path, "detect_only": True, "allow_missing": True}
        self._start_job("track", project, keywords | {"trim": has_frame_range(project), **self._job_keywords})

    def start_rendering(self, *, overwrite: bool) -> None:
        """Render the project, or raise `ConflictError` if its output exists and `overwrite` is false."""
        project = self.project_store.read_snapshot().project
        keywords = self._create_render_keywords(project)
        if not overwrite and Path(keywords["output"]).exists():
            raise ConflictError(f"{keywords['output']} already exists")
        self._start_job("render", project, keywords | {"overwrite": overwrite})

    def cancel_job(self) -> None:
        if self._job:
            self._job.request_cancellation()

    def _create_render_keywords(self, project: Project) -> dict[str, Any]:
        return create_render_keywords(self.clip_path, self.project_store.path, project) | dict(self._job_keywords)

    def _get_preview(self, project: Project) -> PromptPreview:
        segmenter = project["options"].get("segmenter", "auto")
        if self._preview is None or self._preview.segmenter != segmenter:
            self._preview = PromptPreview(self.clip, segmenter, self._job_keywords.get("device", "auto"))
        return self._preview

    def _is_busy(self) -> bool:
        return self._preview_lock.locked() or (self._job is not None and self._job.is_running)

    def _start_job(self, kind: str, project: Project, keywords: Mapping[str, Any]) -> None:
        with self._job_lock:
            if self._job and self._job.is_running:
                raise InputError("a job is already running: wait for it, or cancel it")
            self._job = BackgroundJob(kind, partial(self._run_job, project, keywords))

    def _run_job(self, project: Project, keywords: Mapping[str, Any], progress: ProgressCallback) -> None:
        """Run `remove_object` on a copy of `project`, so that the user can go on editing the file."""
        project_copy = self._work_dir / self.project_store.path.name
        project_copy.write_bytes(format_project(project))
        run_name = self.results.create_run_directory().name
        session_keywords = {
            "project": project_copy,
            "save_mask": f"{self.results.get_mask_directory(run_name)}/",
            "cache_dir": self._state_directory / "cache",
            "progress": progress,
        }
        if "output" in keywords:
            self._close_result_frames()
        try:
            report: Any = api.remove_object(**{**keywords, **session_keywords})
            self.results.record_run(run_name, _compute_project_key(project), report)
        finally:
            self.results.delete_unused_runs()
            self._open_result_frames()

    def _open_result_frames(self) -> None:
        """Open the latest output for comparison, unless it has been changed or deleted since it was rendered."""
        render = self.results.render
        if self.result_frames is None and render and compute_input_fingerprint(Path(render.path)) == render.fingerprint:
            with suppress(InputError):
                proxy_path = self._work_dir / f"proxies-{create_random_key()}"
                self.result_frames = FrameSource(open_clip(render.path), proxy_path, self._is_busy, render.first_index)

    def _close_result_frames(self) -> None:
        result_frames = self.result_frames
        self.result_frames = None
        if result_frames:
            result_frames.close()

    @contextmanager
    def _lock_project(self) -> Iterator[None]:
        path = self.project_store.path
        with ExitStack() as stack:
            with translate_unwritable(f"--project {path}"):
                self._state_directory.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(self._state_directory / "lock", timeout=0))
                except Timeout:
                    raise InputError(f"--project {path} is already open in another `vinpaint edit`") from None
            yield


def _compute_project_key(project: Project) -> str:
    """Hash the parts of `project` that determine the masks and the fill."""
    objects = [entry for entry in project["objects"] if entry["prompts"]]
    return compute_content_digest(json.dumps([objects, project["kept_overlays"], project["options"]], sort_keys=True))


@contextmanager
def open_session(clip_path: Path, project_path: Path, job_keywords: Mapping[str, Any]) -> Iterator[EditSession]:
    """Open the clip and its project. `job_keywords` are passed to every job, and may hold `fps` and `device`."""
    fps = job_keywords.get("fps")
    clip = open_clip(clip_path, None if fps is None else parse_rate(fps))
    with create_work_directory(resolve_work_parent(None)) as work_dir:
        session = EditSession(clip, clip_path, project_path, work_dir, job_keywords)
        try:
            yield session
        finally:
            session.close()
