"""The formats that layertap reads but does not write, and that `--dump-format` therefore does not offer."""
