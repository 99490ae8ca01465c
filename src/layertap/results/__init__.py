"""What each command gives back: plain dataclasses, whose fields are the keys of its JSON."""
