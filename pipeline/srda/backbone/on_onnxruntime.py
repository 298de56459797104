"""Run an export's ONNX file on a CPU, in an install that has neither torch nor OpenVINO."""

import os

from srda.stats.rows import Array

INPUT, OUTPUTS = "pixels", ["features", "map"]


class OnnxEngine:
    """One lane a core: each call runs on the thread that makes it."""

    def __init__(self, onnx: bytes, threads: int) -> None:
        # ONNX Runtime reports to its makers from the moment that it loads, unless this is set.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])
        self.name, self.batch, self.lanes = "ONNX Runtime f32", 1, threads

    def __call__(self, pixels: Array) -> Array:
        return self._session.run(OUTPUTS[:1], {INPUT: pixels})[0]

    def maps(self, pixels: Array) -> tuple[Array, Array]:
        features, cells = self._session.run(OUTPUTS, {INPUT: pixels})
        return features, cells
