"""Two models that should mean the same: which of their tensors pair by value, and where they part."""
