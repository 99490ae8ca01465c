"""What a reader raises when a file contradicts its format."""


class Damaged(Exception):
    """The message is the cause alone. The reader's entry point makes an `InputError` of it, with the file's name."""
