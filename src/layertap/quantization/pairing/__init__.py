"""Which layers and tensors of a quantized model stand for which of its float twin."""
