"""Remove a composited figure by its box, and compare the result with the clip without that figure.

    python benchmarks/removal.py DATA
    python benchmarks/removal.py DATA --segmenter grabcut --scenes traffic

DATA is a directory that contains davis/ and everyday/.
"""

import argparse
from pathlib import Path

import numpy as np
from composites import SCENES, Composite, create_composite

import vinpaint
from vinpaint.bitmaps import bounds

ERROR_THRESHOLD = 25
"""A pixel is wrong if a channel differs from the truth by more than this many 8-bit levels."""
ROW_FORMAT = "| {} | {:.1f} | {:.1f} | {:.1f} |"


def measure_errors(images: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.abs(images.astype(np.int16) - expected).max(axis=3)


def score_result(composite: Composite, result: np.ndarray) -> tuple[float, float, float]:
    """Return three percentages.

    They are the wrong pixels under the figure and those outside it and its shadow, both relative to the figure's area,
    and the part of the shadow's net darkening that remains.
    """
    is_wrong = measure_errors(result, composite.expected) > ERROR_THRESHOLD
    is_unchanged = (composite.frames == composite.expected).all(axis=3)
    shadow = composite.shadow_masks
    darkening, remainder = (
        (composite.expected[shadow].astype(int) - images[shadow]).sum() for images in (composite.frames, result)
    )
    area = composite.figure_masks.sum()
    return (
        100 * is_wrong[composite.figure_masks].mean(),
        100 * is_wrong[is_unchanged].sum() / area,
        100 * remainder / darkening,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--segmenter", default="sam")
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=list(SCENES))
    arguments = parser.parse_args()
    scores = []
    print("| scene | wrong under the figure, % | wrong elsewhere, % | shadow left, % |\n|---|---|---|---|")
    for name in arguments.scenes:
        composite = create_composite(arguments.data, SCENES[name])
        box = bounds(composite.figure_masks[0])
        result = vinpaint.remove_object(composite.frames, boxes=[box], segmenter=arguments.segmenter)
        scores.append(score_result(composite, result))
        print(ROW_FORMAT.format(name, *scores[-1]), flush=True)
    print(ROW_FORMAT.format("mean", *np.mean(scores, axis=0)))


if __name__ == "__main__":
    main()
