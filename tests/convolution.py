"""A convolution that tests compute by hand, rightly or with a mistake."""

import numpy as np

import layertap as lt


class Conv:
    """An int8 convolution of stride 2 on 19 channels, and the same in integers by hand."""

    X, W, Y = (0.02, 9), 0.01, (0.05, -20)

    def __init__(self, size=16):
        generator, build = np.random.default_rng(0), lt.Builder()
        self.x = generator.integers(-128, 128, (1, size, size, 19)).astype(np.int8)
        self.w = generator.integers(-40, 40, (19, 3, 3, 19)).astype(np.int8)
        self.bias = generator.integers(-3000, 3000, 19).astype(np.int32)
        x = build.input("x", self.x.shape, "int8", lt.Quantization(*self.X))
        w = build.constant(self.w, quantization=lt.Quantization(self.W))
        bias = build.constant(self.bias, quantization=lt.Quantization(self.X[0] * self.W))
        build.output(
            build.layer("CONV_2D", x, w, bias, name="y", stride_h=2, stride_w=2, quantization=lt.Quantization(*self.Y))
        )
        self.graph = build.graph()

    def steps(self, x=None, zero=9, fill=9, pads=(0, 1), sums=lambda total: total):
        x = np.pad((self.x if x is None else x)[0].astype(int), (pads, pads, (0, 0)), constant_values=fill) - zero
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (0, 1))[::2, ::2]
        total = sums(np.einsum("hwcij,oijc->hwo", windows, self.w.astype(int)) + self.bias)
        return np.rint(total * self.X[0] * self.W / self.Y[0])[None] + self.Y[1]

    def finding(self, folder, *results, x=None):
        for number, y in enumerate(results):
            np.savez(
                folder / f"sample_{number}.npz",
                x=self.x if x is None else x[number],
                y=np.clip(y, -128, 127).astype(np.int8),
            )
        (found,) = lt.check(self.graph, observed=folder if len(results) > 1 else folder / "sample_0.npz").findings
        return found
