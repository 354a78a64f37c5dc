"""Random ONNX models: float, quantized by onnxruntime's own quantizer, and QONNX."""

from dataclasses import replace

import numpy as np

from testing.models.motifs import Map, pick
from testing.models.onnx_references import (
    quantized_by_onnxruntime,
    run_onnxruntime,
    run_qonnx,
    with_output_shape,
)
from testing.models.writers import QONNX
from testing.models.writers import OnnxWriter as Writer

NO_PADDING = 0, 0, 0, 0


def _pads(padding):
    top, bottom, left, right = padding
    return [top, left, bottom, right]


class FloatModel(Writer):
    """Channels first, with values that stay near 1."""

    #: Whether it has an operator for which onnxruntime has no QLinear form.
    needs_qdq = False

    def __init__(self, rng):
        super().__init__()
        self.rng = rng

    def start(self, height, width, channels):
        self.shape = 1, channels, height, width
        return Map(self.activated("x", None), height, width, channels)

    def weights(self, shape, ties, axis=0):
        return self.rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)

    def bias(self, count, ties):
        return self.rng.normal(0.1, 0.2, count)

    def normalized(self, key, count):
        return key

    def activated(self, key, activation, channels=1, ties=False):
        match activation:
            case "relu":
                return pick(self, self.relu, self.relu, self.relu6)(key)
            case "leaky":
                return self.node("LeakyRelu", key, alpha=pick(self, 0.1, 0.125))
            case "prelu":
                return self.node("PRelu", key, self.rng.uniform(-0.3, 0.5, (channels, 1, 1)))
            case "hard_swish":
                return self.node("Mul", key, self.node("HardSigmoid", key, alpha=1 / 6))
            case "swish":
                return self.node("Mul", key, self.node("Sigmoid", key))
        return self.node(activation.title(), key) if activation else key

    def relu(self, key):
        return self.node("Relu", key)

    def relu6(self, key):
        return self.node("Clip", key, 0.0, 6.0)

    def conv(
        self, x, outputs, kernel, stride=(1, 1), padding=NO_PADDING, dilation=(1, 1),
        groups=1, activation="relu", ties=False,
    ):  # fmt: skip
        weights = self.weights((outputs, x.channels // groups, *kernel), ties)
        window = {"kernel_shape": kernel, "strides": stride, "dilations": dilation}
        bias = self.bias(outputs, ties)
        key = self.node("Conv", x.key, weights, bias, pads=_pads(padding), group=groups, **window)
        key = self.activated(
            key if ties else self.normalized(key, outputs), activation, outputs, ties
        )
        return x.after(key, kernel, stride, padding, outputs, dilation)

    def dense(self, x, outputs, activation="relu"):
        flat = pick(
            self, lambda: self.node("Flatten", x.key), lambda: self.node("Reshape", x.key, [1, -1])
        )()
        weights, bias = self.weights((outputs, x.size), False), self.bias(outputs, False)
        key = self.node("Gemm", flat, weights, bias, transB=1)
        return Map(self.activated(self.normalized(key, outputs), activation), 1, 1, outputs)

    def max_pool(self, x, kernel, stride, padding):
        key = self.node("MaxPool", x.key, kernel_shape=kernel, strides=stride, pads=_pads(padding))
        return x.after(key, kernel, stride, padding)

    def average_pool(self, x, kernel, stride, padding):
        window = {"kernel_shape": kernel, "strides": stride, "pads": _pads(padding)}
        key = self.node("AveragePool", x.key, count_include_pad=self.counts_padding(), **window)
        return x.after(self.activated(key, None), kernel, stride, padding)

    def counts_padding(self):
        return pick(self, 0, 1)

    def global_average_pool(self, x):
        return Map(self.activated(self.node("GlobalAveragePool", x.key), None), 1, 1, x.channels)

    def add(self, x, y):
        key = self.node("Add", x.key, y.key)
        return x.broadcast(y, self.activated(key, pick(self, "relu", None)))

    def multiply(self, x, y):
        return x.broadcast(y, self.activated(self.node("Mul", x.key, y.key), None))

    def reduce(self, x, kind, axes):
        over = [(2, 3, 1)[axis] for axis in axes]
        if kind == "sum":
            key = self.node("Mul", self.node("ReduceSum", x.key, over), 0.25)
        else:
            key = self.node(f"Reduce{kind.title()}", x.key, axes=over)
        return x.reduced(axes, self.activated(key, None))

    def crop(self, x, cuts):
        starts, ends, steps = zip(*((cut.start, cut.stop, cut.step) for cut in cuts), strict=True)
        return x.cropped(cuts, self.node("Slice", x.key, starts, ends, [2, 3, 1], steps))

    def transposed_conv(self, x, outputs, kernel, stride):
        groups, self.needs_qdq = pick(self, 1, 1, x.channels), True
        weights = self.weights((x.channels, outputs // groups, *kernel), False, axis=1)
        before = [pick(self, 0, (size - 1) // 2) for size in kernel]
        extra = [pick(self, 0, step - 1) for step in stride]
        options = {"strides": stride, "pads": [*before, 0, 0], "output_padding": extra}
        bias = self.bias(outputs, False)
        key = self.node("ConvTranspose", x.key, weights, bias, group=groups, **options)
        sides = np.multiply((x.height - 1, x.width - 1), stride) + kernel + extra - before
        return Map(self.activated(self.normalized(key, outputs), "relu"), *sides.tolist(), outputs)

    def bilinear(self, x):
        mode, factors = self.resampling()
        options, self.needs_qdq = {"mode": "linear", "coordinate_transformation_mode": mode}, True
        key = self.node("Resize", x.key, np.zeros(0), np.float32([1, 1, *factors]), **options)
        sides = x.height * factors[0], x.width * factors[1]
        return Map(self.activated(key, None), *sides, x.channels)

    def resampling(self):
        """Weights with odd denominators give no ties, which onnxruntime would break by chance."""
        return pick(self, ("half_pixel", (3, 3)), ("asymmetric", (1, 3)), ("align_corners", (2, 2)))

    def concat(self, parts):
        key = self.activated(self.node("Concat", *(x.key for x in parts), axis=1), None)
        return replace(parts[0], key=key, channels=sum(x.channels for x in parts))

    def pad(self, x, padding, channels):
        top, bottom, left, right = padding
        key = self.node("Pad", x.key, [0, channels[0], top, left, 0, channels[1], bottom, right])
        return x.after(key, (1, 1), (1, 1), padding, x.channels + sum(channels))

    def upsample(self, x, factors):
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        scales = np.array([1, 1, *factors], np.float32)
        key = self.node("Resize", x.key, np.zeros(0), scales, **pick(self, modes, {}))
        return Map(key, x.height * factors[0], x.width * factors[1], x.channels)

    def depth_to_space(self, x, block):
        key = self.node("DepthToSpace", x.key, blocksize=block, mode=pick(self, "DCR", "CRD"))
        return Map(key, x.height * block, x.width * block, x.channels // block**2)

    def frames(self, count):
        return self.rng.normal(0, 1, (count, *self.shape[1:])).astype(np.float32)

    def finish(self, output, frames, format):
        from onnxruntime.quantization import QuantFormat, QuantType

        model, x = self.model(self.shape, output.key), self.frames(frames)
        if format != "float":
            is_qdq = format == "qdq" or self.needs_qdq
            model = quantized_by_onnxruntime(
                model,
                self.frames(8),
                quant_format=QuantFormat.QDQ if is_qdq else QuantFormat.QOperator,
                per_channel=pick(self, True, False),
                activation_type=pick(self, QuantType.QUInt8, *[QuantType.QInt8] * is_qdq),
            )
        return model.SerializeToString(), x, run_onnxruntime(model, x)


class QonnxModel(FloatModel):
    """Mixed widths. Scales are powers of two, so that qonnx's float32 sums are exact."""

    def resampling(self):
        """Weights in halves and quarters keep float32 exact."""
        return pick(self, "half_pixel", "asymmetric"), pick(self, (2, 2), (1, 4))

    def weights(self, shape, ties, axis=0):
        values = super().weights(shape, ties)
        if ties:
            return self.quant(self.rng.integers(-2, 3, shape) / 2, 0.5, 3)
        bits, spread = pick(self, 1, 2, 3, 4, 8, 8), 2.0 ** np.round(np.log2(values.std() + 0.05))
        if bits == 1:
            return self.node("BipolarQuant", values, spread, domain=QONNX)
        by_channel = 2.0 ** self.rng.integers(0, 2, (shape[axis], *[1] * (len(shape) - 1 - axis)))
        scale = spread * 2.0 ** (1 - bits) * pick(self, 2, by_channel)
        return self.quant(values, scale, bits, narrow=pick(self, 0, 1))

    def bias(self, count, ties):
        return np.zeros(count) if ties else self.quant(super().bias(count, ties), 2.0**-6, 8)

    def normalized(self, key, count):
        if pick(self, True, False):
            return key
        gamma = self.rng.uniform(0.5, 1.5, count) * self.rng.choice([1, 1, 1, -1], count)
        gamma[0] *= count < 3 or pick(self, 0, 1, 1)
        beta, mean = self.rng.normal([[0.2], [0]], 0.2, (2, count))
        return self.node(
            "BatchNormalization", key, gamma, beta, mean, self.rng.uniform(0.5, 2, count)
        )

    def activated(self, key, activation, channels=1, ties=False):
        if activation in ("relu", None) and not ties and not self.rng.integers(8):
            return self.node("BipolarQuant", key, 0.5, domain=QONNX)
        key = super().activated(key, activation, channels)
        bits = pick(self, 2, 3, 4, 6, 8, 8)
        if not self.rng.integers(8):
            steps = (np.arange(1, 1 << bits) * 4 / (1 << bits) - 2 * (activation != "relu"))[None]
            options = {"out_scale": 4 / (1 << bits), "out_dtype": "FLOAT32", "domain": QONNX}
            return self.node(
                "MultiThreshold", key, steps, out_bias=-2.0 * (activation != "relu"), **options
            )
        signed = activation not in ("relu", "sigmoid")
        mode = pick(
            self, *["ROUND"] * 4, "round", "FLOOR", "CEIL", "HALF_UP", "HALF_DOWN", "UP", "DOWN"
        )
        zero = pick(self, 0, 0, 1) if bits > 2 else 0
        return self.quant(
            key, 4 / (1 << bits), bits, zero, signed, bits > 2 and pick(self, 0, 1), mode
        )

    def finish(self, output, frames, format):
        model, x = self.model(self.shape, output.key), self.frames(frames)
        model = with_output_shape(model)
        return model.SerializeToString(), x, run_qonnx(model, x)
