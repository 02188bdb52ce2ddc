"""Remove a logo from frames in memory, and compare the fill with the original frames."""

import numpy as np
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import vinpaint

photograph = data.astronaut()
truth = np.stack([photograph[100:340, 4 * t : 4 * t + 320] for t in range(24)])  # A pan, (T, H, W, 3).

logo = np.zeros(truth.shape[1:3], bool)
logo[150:190, 140:180] = True
frames = truth.copy()
frames[:, logo] = 255

filled = vinpaint.inpaint(frames, mask=logo)

print(f"PSNR under the logo: {peak_signal_noise_ratio(truth[:, logo], filled[:, logo]):.1f} dB")
