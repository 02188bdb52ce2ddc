"""The video inpainting networks by method name."""

from vinpaint.methods.dgdvi import Dgdvi
from vinpaint.methods.hstvi import Hstvi
from vinpaint.nn.network import Network
from vinpaint.nn.weights_file import load_network

NETWORK_CLASSES = {"dgdvi": Dgdvi, "hstvi": Hstvi}
CONFIGURATIONS_BY_OPTION = {"compact": ("compact", "compact2"), "paper": ("paper",)}
"""For each value of --config, the configurations that its files may have, from the oldest to the latest."""
CONFIGURATIONS = tuple(name for names in CONFIGURATIONS_BY_OPTION.values() for name in names)


def load_video_network(method: str, source: str | None) -> Network:
    """Load the network of `method` from `source`: a file, a Hugging Face name, or None for the shipped weights."""
    return load_network(NETWORK_CLASSES[method], method, CONFIGURATIONS, source, method)
