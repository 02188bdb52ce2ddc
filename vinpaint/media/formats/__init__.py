"""Readers and writers for the parts of file formats that PyAV does not expose."""
