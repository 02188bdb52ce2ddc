"""Geometry, threads, JIT compilation, files, devices and other general helpers."""
