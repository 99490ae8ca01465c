"""Why a layer is wrong, and where in its output."""
