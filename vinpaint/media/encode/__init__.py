"""Planning, encoding and muxing outputs."""
