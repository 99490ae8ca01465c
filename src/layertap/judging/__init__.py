"""From a graph and observed values to a judgement of each layer. Nothing here starts a runtime."""
