"""Other ways to write a layer, for a runtime that gets the given way wrong. Each is a function marked `@rewrite`."""
