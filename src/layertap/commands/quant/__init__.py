"""Where a quantized model loses accuracy, and why."""
