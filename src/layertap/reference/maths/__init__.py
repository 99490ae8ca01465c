"""The float64 maths that every format's kernels share. Images are channels-last."""
