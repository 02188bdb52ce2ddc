"""Opening and decoding clips."""
