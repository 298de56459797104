"""Plain names for backbones. Models store these names, so a published preset never changes."""

from typing import Literal, NamedTuple

from srda.backbone.spec import PAPER_BACKBONE, Layer, Transform


class Preset(NamedTuple):
    """The choices that make a timm network a backbone. spec.Network describes each."""

    timm_name: str
    layer: Layer = "output"
    size: int | None = None  # None: the size that it was trained at
    features: Transform | None = None  # None: a square root if no feature is negative
    shift: float = 0.0
    rendering: Literal[1, 2] = 1


PRESETS = {
    # Its last activation is the hard swish, whose minimum is -0.375.
    "fast": Preset("mobilenetv3_large_100.ra_in1k", "pooled", 224, "sqrt-l2", 0.375, rendering=2),
    "accurate": Preset("vit_small_patch14_dinov2.lvd142m", "output", 224, "l2", rendering=2),
    "paper": Preset(PAPER_BACKBONE, "output", 224, "sqrt-l2", rendering=2),
}
