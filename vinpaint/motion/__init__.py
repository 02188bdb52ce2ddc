"""Motion between frames: patch matching, mesh and dense flow, camera motion, depth, layers and point tracing."""
