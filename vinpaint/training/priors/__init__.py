"""Training the overlay segmenter and the image inpainter: sample generators, losses and one loop for both."""
