"""Quantise a convolutional ReLU network. OpenVINO runs it in int8, and torch simulates that."""

import copy
import math
from typing import Any

import torch
from torch.nn.utils import parametrize

from srda.backbone.probes import probe_pixels
from srda_schemas import SrdaError


def _round(
    values: torch.Tensor, low: torch.Tensor, high: torch.Tensor, levels: int
) -> torch.Tensor:
    """OpenVINO's FakeQuantize. torch's own operators for this cannot be exported."""
    step = (high - low) / (levels - 1)
    return (((values.clamp(low, high) - low) / step).round() * step + low).to(values.dtype)


_rounded = torch.library.custom_op("srda::rounded", _round, mutates_args=())
_rounded.register_fake(lambda values, *_: torch.empty_like(values))
IN_PLAIN_OPERATORS = {torch.ops.srda.rounded.default: _round}  # for ONNX, which has no such one


def conversion(openvino: Any) -> Any:
    """What OpenVINO's converter needs in order to read that operator."""

    def convert(node: Any) -> Any:
        values, low, high = (node.get_input(at) for at in range(3))
        levels = int(node.get_values_from_const_input(3))
        return openvino.opset13.fake_quantize(values, low, high, low, high, levels).outputs()

    return openvino.frontend.ConversionExtension("srda.rounded.default", convert)


class _Rounding(torch.nn.Module):
    """To the whole numbers from `first` to `last`, scaled so that the last is `top`."""

    def __init__(self, top: Any, first: int, last: int) -> None:
        super().__init__()
        self.register_buffer("high", torch.as_tensor(top))
        self.register_buffer("low", self.high * (first / last))
        self.levels = last - first + 1

    def forward(self, values: Any) -> Any:
        return _rounded(values, self.low, self.high, self.levels)


def measure_ranges(module: Any, size: int) -> dict[str, float]:
    """On the probe pictures, rounded up coarsely so that every machine finds the same."""
    relus = {part: name for name, part in module.named_modules() if isinstance(part, torch.nn.ReLU)}
    if len(relus) < 4:
        raise SrdaError("+int8 suits only convolutional ReLU networks, such as the ResNets")
    peaks: dict[str, float] = {}

    def note(name: str, values: Any) -> None:
        peaks[name] = max(peaks.get(name, 1e-6), float(values.abs().max()))

    hooks = [module.entry.register_forward_pre_hook(lambda _, given: note("body", given[0]))]
    hooks += [part.register_forward_hook(lambda p, _, out: note(relus[p], out)) for part in relus]
    module(torch.from_numpy(probe_pixels(size)))
    for hook in hooks:
        hook.remove()
    peaks.popitem()  # nothing but the pooling follows the last ReLU
    return {
        name: float(f"{2 ** (math.ceil(4 * math.log2(peak)) / 4):.3g}")
        for name, peak in peaks.items()
    }


def quantised(module: Any, ranges: dict[str, float]) -> Any:
    module = copy.deepcopy(module)
    convolutions = [part for part in module.modules() if isinstance(part, torch.nn.Conv2d)]
    for part in convolutions:
        # Without VNNI, sums of two products saturate at 16 bits, which bright pixels would reach.
        last = 63 if part is convolutions[0] else 127
        top = part.weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
        part.weight.copy_(_balanced(part.weight / top * last).clamp(-last, last) * top / last)
        parametrize.register_parametrization(part, "weight", _Rounding(top, -last, last))
    for name in ranges.keys() - {"body"}:
        rounding = _Rounding(ranges[name], 0, 255)
        module.set_submodule(name, torch.nn.Sequential(torch.nn.ReLU(), rounding))
    module.entry = _Rounding(ranges["body"], -128, 127)
    return module


def _balanced(weights: Any) -> Any:
    """Rounded so that each kernel keeps its sum, which is all that a smooth picture sees of it."""
    kernels = weights.flatten(2)
    rounded = kernels.round()
    lost = (kernels - rounded).sum(2, keepdim=True).round()
    ranks = ((rounded - kernels) * lost.sign()).argsort(dim=2, stable=True).argsort(dim=2)
    return (rounded + lost.sign() * (ranks < lost.abs())).view_as(weights)
