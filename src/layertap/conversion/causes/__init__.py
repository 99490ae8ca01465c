"""Why two regions differ. A cause is a change to one of them after which it gives the other's values."""
