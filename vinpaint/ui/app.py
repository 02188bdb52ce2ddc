"""The HTTP routes. None takes a path: they reach only the session's clip, project and results."""

import json
import mimetypes
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import cv2
import numpy as np
from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request, Response, status
from fastapi.staticfiles import StaticFiles

from vinpaint.errors import VinpaintError
from vinpaint.execution.scratch import translate_system_errors
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.methods.registry import list_method_names
from vinpaint.ui.project_store import ConflictError
from vinpaint.ui.render_command import create_default_output_name
from vinpaint.ui.session import EditSession
from vinpaint.utils.timecode import offset_timecode

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_ZERO_TIMECODE = "00:00:00:00"


class _AsciiJsonResponse(Response):
    """Unlike `JSONResponse`, it can carry a file name that is not valid Unicode."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def trace_outlines(mask: np.ndarray | None) -> list[list[float]]:
    """Return the contours of `mask` and of its holes, each as a flat list x0, y0, x1, y1, ..."""
    if mask is None:
        return []
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [contour.ravel().tolist() for contour in contours]


def create_app(session: EditSession) -> FastAPI:
    app = FastAPI(
        openapi_url=None,
        default_response_class=_AsciiJsonResponse,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    clip = session.clip

    def validate_frame_index(index: int) -> None:
        if index not in range(clip.frame_count):
            raise HTTPException(status.HTTP_404_NOT_FOUND, f"the clip has no frame {index}")

    frame_dependencies = [Depends(validate_frame_index)]

    @app.exception_handler(VinpaintError)
    def report_error(_request: Request, error: VinpaintError) -> Response:
        status_code = status.HTTP_409_CONFLICT if isinstance(error, ConflictError) else status.HTTP_400_BAD_REQUEST
        return _AsciiJsonResponse({"detail": str(error)}, status_code)

    @app.get("/api/clip")
    def describe_clip() -> Response:
        return _AsciiJsonResponse(
            {
                **session.identity,
                "name": session.clip_path.name,
                "mask_size": DisplayGeometry(clip).size,
                "frame_rate": float(clip.frame_rate),
                "codec": clip.codec,
                "project_path": str(session.project_store.path),
                "default_output": create_default_output_name(session.clip_path),
                "methods": list_method_names(),
            }
        )

    @app.get("/api/state")
    def get_state() -> Response:
        return _AsciiJsonResponse(session.describe_state())

    @app.get("/api/project")
    def get_project() -> Response:
        return _AsciiJsonResponse(session.project_store.read_snapshot()._asdict())

    @app.put("/api/project")
    def save_project(data: Annotated[bytes, Body()], revision: Annotated[str, Query()] = "") -> Response:
        return _AsciiJsonResponse({"revision": session.project_store.save_project(data, revision)})

    @app.get("/api/frames/{stream}/{index}")
    def get_frame(stream: Literal["source", "result"], index: int, proxy: bool = False) -> Response:
        frames = session.source_frames if stream == "source" else session.result_frames
        if frames is None or index not in frames.frame_range:
            raise HTTPException(status.HTTP_404_NOT_FOUND, f"the {stream} has no frame {index}")
        index, image = frames.read_image(index, allows_proxy=proxy)
        timecode = offset_timecode(clip.start_timecode or _ZERO_TIMECODE, index, clip.frame_rate)
        headers = {"X-Frame-Index": str(index), "X-Timecode": quote(timecode)}
        return Response(image, headers=headers, media_type="image/jpeg")

    @app.get("/api/masks/{index}", dependencies=frame_dependencies)
    def get_tracked_mask(index: int) -> Response:
        return _AsciiJsonResponse({"removed": trace_outlines(session.results.read_mask(index)), "kept": []})

    @app.get("/api/previews/{index}", dependencies=frame_dependencies)
    def preview_prompts(index: int) -> Response:
        with translate_system_errors():
            masks = session.preview_prompts(index)
        return _AsciiJsonResponse({name: trace_outlines(mask) for name, mask in masks._asdict().items()})

    @app.post("/api/segmenter/{index}", dependencies=frame_dependencies)
    def prepare_segmenter(index: int) -> None:
        session.prepare_segmenter(index)

    @app.post("/api/jobs/track")
    def start_tracking() -> None:
        session.start_tracking()

    @app.post("/api/jobs/render")
    def start_rendering(overwrite: bool = False) -> None:
        session.start_rendering(overwrite=overwrite)

    @app.post("/api/jobs/cancel")
    def cancel_job() -> None:
        session.cancel_job()

    mimetypes.add_type("text/javascript", ".js")  # The Windows registry may map it to text/plain.
    app.mount("/", StaticFiles(directory=_STATIC_DIRECTORY, html=True))
    return app
