"""Reconstruction of an image from its gradients, by solving the screened Poisson equation."""

import cv2
import numpy as np


def integrate_gradients(image: np.ndarray, gradients: np.ndarray, screening_length_px: float) -> np.ndarray:
    """Return the image u that minimizes |grad u - gradients|^2 + |u - image|^2 / screening_length_px^2.

    `image` is float32 (h, w, C), and `gradients` (2, h, w, C) has forward differences along y and x.
    """
    vertical_errors = gradients[0, :-1] - np.diff(image, axis=0)
    horizontal_errors = gradients[1, :, :-1] - np.diff(image, axis=1)
    divergence = np.zeros_like(image)
    divergence[:-1] -= vertical_errors
    divergence[1:] += vertical_errors
    divergence[:, :-1] -= horizontal_errors
    divergence[:, 1:] += horizontal_errors
    return image + solve_screened_poisson(divergence, screening_length_px)


def solve_screened_poisson(sources: np.ndarray, screening_length_px: float) -> np.ndarray:
    """Return u (h, w, C) with u / screening_length_px^2 - laplacian(u) = `sources`.

    It is solved for on a rectangle that is padded to a fast size of the cosine transform.
    """
    height, width, _ = sources.shape
    padded_height, padded_width = (2 * cv2.getOptimalDFTSize((side + 1) // 2) for side in (height, width))
    padded = cv2.copyMakeBorder(sources, 0, padded_height - height, 0, padded_width - width, cv2.BORDER_CONSTANT)
    row_eigenvalues, column_eigenvalues = (
        2 - 2 * np.cos(np.pi * np.arange(side) / side) for side in (padded_height, padded_width)
    )
    eigenvalues = (row_eigenvalues[:, None] + column_eigenvalues + screening_length_px**-2).astype(np.float32)
    return np.dstack([cv2.idct(cv2.dct(plane) / eigenvalues)[:height, :width] for plane in cv2.split(padded)])
