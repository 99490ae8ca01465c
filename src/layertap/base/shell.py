"""Words for this system's shell."""

import os
import re
import shlex
from collections.abc import Iterable


def quoted(word: str) -> str:
    if os.name != "nt":
        return shlex.quote(word)
    if re.fullmatch(r"[\w.:/\\@+-]+", word):
        return word
    # cmd.exe knows only double quotes, and a program reads backslashes before one as escapes.
    return '"' + re.sub(r'(\\*)("|\Z)', lambda found: found[1] * 2 + found[2] * 2, word) + '"'


def joined(words: Iterable[str]) -> str:
    return " ".join(map(quoted, words))
