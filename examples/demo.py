"""Render a short clip in which a ball crosses a moving view of a photograph, then remove the ball.

Usage: python examples/demo.py [DIRECTORY]
"""

import subprocess
import sys
from pathlib import Path

import av
import cv2
import numpy as np
from skimage import data

WIDTH, HEIGHT, FRAMES, FPS = 480, 320, 72, 24
BALL_RADIUS = 36


def camera_view(photograph: np.ndarray, t: float) -> np.ndarray:
    """Return the view at time `t`, from 0 to 1, of a camera that pans, zooms slowly and rolls slightly."""
    centre = (255 + 90 * t, 200 + 12 * np.sin(2 * np.pi * t))
    matrix = cv2.getRotationMatrix2D(centre, angle=4 * t - 2, scale=1.05 + 0.08 * t)
    matrix[:, 2] += np.subtract((WIDTH / 2, HEIGHT / 2), centre)
    return cv2.warpAffine(photograph, matrix, (WIDTH, HEIGHT), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def ball(t: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the colours and the opacity of a striped, bouncing ball with a soft edge, at time `t` from 0 to 1."""
    rows, columns = np.indices((HEIGHT, WIDTH))
    x, y = columns - (WIDTH - 20 - (WIDTH - 40) * t), rows - (250 - 170 * abs(np.sin(2.5 * np.pi * t)))
    stripes = np.sin(3 * np.arctan2(y, x) + 25 * t) > 0
    shade = 1 - 0.5 * (np.hypot(x + 12, y + 12) / (1.5 * BALL_RADIUS)).clip(0, 1) ** 2
    colours = np.where(stripes[..., None], (40, 130, 255), (255, 235, 70)) * shade[..., None]
    return colours, ((BALL_RADIUS - np.hypot(x, y)) / 3 + 0.5).clip(0, 1)


def render(clip: Path, masks: Path) -> None:
    photograph = data.coffee()
    masks.mkdir(parents=True, exist_ok=True)
    with av.open(clip, "w") as container:
        stream = container.add_stream("libx264", FPS, {"crf": "14"}, width=WIDTH, height=HEIGHT, pix_fmt="yuv420p")
        for index, t in enumerate(np.linspace(0, 1, FRAMES)):
            colours, opacity = ball(t)
            view = camera_view(photograph, t)
            frame = view + opacity[..., None] * (colours - view)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.round().astype(np.uint8), "rgb24")))
            # Like a segmentation mask, this one misses the soft edge. remove-object grows it.
            cv2.imencode(".png", (opacity > 0.5) * np.uint8(255))[1].tofile(masks / f"{index:05}.png")
        container.mux(stream.encode())


def compare(before: Path, after: Path, image_path: Path) -> None:
    """Write a JPEG with three frames of `before` above the same frames of `after`."""
    rows = []
    for clip in (before, after):
        with av.open(clip) as container:
            frames = [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]
        rows.append(np.hstack(frames[FRAMES // 6 :: FRAMES // 3]))
    cv2.imencode(".jpg", np.vstack(rows), [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tofile(image_path)


def main() -> None:
    directory = Path(sys.argv[1] if len(sys.argv) > 1 else "demo")
    before, masks, after = directory / "before.mp4", directory / "masks", directory / "after.mp4"
    render(before, masks)
    arguments = ["remove-object", str(before), "--mask", str(masks), "-o", str(after), "--overwrite"]
    print("$ vinpaint", *arguments)
    print("The first run after installing also compiles the fill's kernels.", flush=True)
    if code := subprocess.run([sys.executable, "-m", "vinpaint.cli", *arguments]).returncode:
        sys.exit(code)
    compare(before, after, both := directory / "both.jpg")
    print(f"before: {before.resolve()}\nafter:  {after.resolve()}\nboth:   {both.resolve()}")


if __name__ == "__main__":
    main()
