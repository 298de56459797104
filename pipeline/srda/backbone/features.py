"""A timm network as srda runs it: bytes in, features out. Every engine runs this same graph."""

from contextlib import suppress
from typing import Any

import torch

from srda.backbone.spec import Layer


class Features(torch.nn.Module):
    """Bytes (n, size, size, 3) to the raw features (n, d) of a network's chosen layer."""

    def __init__(
        self, body: Any, mean: tuple[float, ...], std: tuple[float, ...], layer: Layer
    ) -> None:
        super().__init__()
        self.body, self.layer = body, layer
        self.entry = torch.nn.Identity()  # int8 rounds its input here
        self.register_buffer("mean", 255 * torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("scale", 1 / (255 * torch.tensor(std).view(1, 3, 1, 1)))

    def forward(self, pixels: Any) -> Any:
        return self.pooled(self.normalised(pixels))

    def normalised(self, pixels: Any) -> Any:
        """Bytes (n, size, size, 3) to the network's input (n, 3, size, size)."""
        return self.entry((pixels.permute(0, 3, 1, 2).float() - self.mean) * self.scale)

    def pooled(self, inputs: Any) -> Any:
        if self.layer == "pooled":
            return self.head(self.body.forward_features(inputs))
        return self.body(inputs)

    def head(self, last: Any) -> Any:
        """From the last feature map, as timm lays it out, to the features (n, d)."""
        return last.mean((2, 3)) if self.layer == "pooled" else self.body.forward_head(last)


class WithMap(torch.nn.Module):
    """Bytes to the features (n, d), and to what each place in the picture holds (n, h, w, d).

    A network whose feature map cannot be told apart gives one cell for the whole picture.
    """

    def __init__(self, features: Features, size: int) -> None:
        super().__init__()
        self.features, self.has_map = features, False
        pixels = torch.full((1, size, size, 3), 99, dtype=torch.uint8, device=features.mean.device)
        with suppress(Exception), torch.no_grad():  # each unusual layout fails in its own way
            self.has_map = torch.allclose(self._mapped(pixels)[0], features(pixels), atol=1e-5)
        self.training = False

    def forward(self, pixels: Any) -> tuple[Any, Any]:
        if self.has_map:
            return self._mapped(pixels)
        features = self.features(pixels)
        return features, features[:, None, None]

    def _mapped(self, pixels: Any) -> tuple[Any, Any]:
        body, head = self.features.body, self.features.head
        last = body.forward_features(self.features.normalised(pixels))
        features = head(last)
        if last.ndim == 3:  # a transformer's tokens, of which the first few stand for no place
            patches = last[:, body.num_prefix_tokens :]
            side = round(patches.shape[1] ** 0.5)
            return features, patches.reshape(-1, side, side, features.shape[1])
        channels_last = getattr(body, "output_fmt", "") == "NHWC"
        places = last if channels_last else last.permute(0, 2, 3, 1)
        _, height, width, channels = places.shape
        # Each place goes through the head as if it were a whole picture.
        alone = places.reshape((-1, 1, 1, channels) if channels_last else (-1, channels, 1, 1))
        return features, head(alone).reshape(-1, height, width, features.shape[1])
