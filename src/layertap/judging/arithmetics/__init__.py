"""Other ways to compute a layer rightly than in its declared type. Each file here adds one, with `@arithmetic`."""
