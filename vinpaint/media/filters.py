"""FFmpeg filter graphs that process one frame at a time."""

from fractions import Fraction

import av
import av.filter

from vinpaint.media.orientation import Orientation


def get_upright_filters(orientation: Orientation) -> list[tuple[str, str]]:
    """Return the (name, arguments) filters that apply the rotation and flips of `orientation`."""
    steps = [("transpose", "cclock_flip"), ("hflip", ""), ("vflip", "")]
    required = (orientation.transposed, orientation.flip_x, orientation.flip_y)
    return [step for step, is_required in zip(steps, required, strict=True) if is_required]


def passes_filter(frame: av.VideoFrame, name: str, arguments: str) -> bool:
    """Return whether the selecting filter `name` outputs `frame`. This reads properties that PyAV does not expose."""
    try:
        FilterChain([(name, arguments)])(frame)
    except av.BlockingIOError:
        return False
    return True


class FilterChain:
    """A filter chain with one output frame per input frame. `use_palette` quantizes each frame to 256 colors.

    The output has the pixel format `output_format`, which defaults to the input's.
    """

    def __init__(
        self, steps: list[tuple[str, str]], use_palette: bool = False, output_format: str | None = None
    ) -> None:
        self._steps = steps
        self._use_palette = use_palette
        self._output_format = output_format
        self._graph: av.filter.Graph | None = None

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        if not self._steps and not self._use_palette:
            return frame
        self._graph = self._graph or self._build_graph(frame)
        self._graph.vpush(frame)
        return self._graph.vpull()

    def _build_graph(self, frame: av.VideoFrame) -> av.filter.Graph:
        graph = av.filter.Graph()
        graph.threads = 1
        time_base = frame.time_base or Fraction(1)
        source_arguments = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base={time_base.numerator}"
        )
        last_node = graph.add(
            "buffer",
            f"{source_arguments}/{time_base.denominator}:colorspace={frame.colorspace}:range={frame.color_range}",
        )
        for name, arguments in [*self._steps, ("format", self._output_format or frame.format.name)]:
            node = graph.add(name, arguments or None)
            last_node.link_to(node)
            last_node = node
        if self._use_palette:
            splitter = graph.add("split")
            palette_generator = graph.add("palettegen", "stats_mode=single")
            palette_mapper = graph.add("paletteuse", "new=1:dither=none")
            last_node.link_to(splitter)
            splitter.link_to(palette_mapper, 0, 0)
            splitter.link_to(palette_generator, 1, 0)
            palette_generator.link_to(palette_mapper, 0, 1)
            last_node = palette_mapper
        last_node.link_to(graph.add("buffersink"))
        graph.configure()
        return graph
