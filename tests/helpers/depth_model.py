"""A tiny depth model in the Transformers format."""

import pytest


def save_tiny_depth_model(directory):
    """Save Depth Anything's architecture, very small and untrained: enough to test the loading and the shapes."""
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    backbone = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        image_size=56,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=16,
        neck_hidden_sizes=[4] * 4,
        fusion_hidden_size=8,
        head_hidden_size=8,
        initializer_range=0.3,
    )
    transformers.DepthAnythingForDepthEstimation(config).save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(
        '{"image_processor_type": "DPTImageProcessor", "size": {"height": 56, "width": 56}}'
    )
    return directory
