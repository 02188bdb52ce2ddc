"""Copying of the source's packets and image files for the frames that a job does not change."""
