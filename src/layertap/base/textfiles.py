"""Text as people save it: any common encoding and line ending, with colour codes and log prefixes."""

import functools
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from layertap.base import limits
from layertap.base.errors import InputError

# Numbers and names are ASCII in every code page, so one stands for all. Given a choice of all, or of UTF-16 without its
# mark, the library takes some tables of numbers for Chinese.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_PLAIN = bytes(range(0x20, 0x7F)) + b"\r\n\t\x1b"
_PLAIN_LETTERS = frozenset(_PLAIN.decode())
_HEAD = 4096
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_TIME = r"(?:\d{2,4}[-/]\d\d(?:[-/]\d\d)?[ T])?\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_LEVEL = r"(?i:trace|debug|dbg|info|inf|warn|warning|wrn|error|err)"
_PREFIX = re.compile(
    r"(?:\s*(?:"
    rf"{_TIME}(?:\s+\d+\s+\d+ [VDIWEF] [^:]*:|\s*->|\s*[-|:](?=\s))?"  # plain, logcat, Arduino
    rf"|\[\s*(?:{_TIME}|{_LEVEL})\s*\]|\[\s*\d+\.\d+\](?=\s+[^\s,\]\[])"  # bracketed, and the kernel's seconds
    rf"|<{_LEVEL}> \w+:|{_LEVEL}:?(?=\s)"  # Zephyr, and a bare level
    r"|[VDIWE] \(\d+\) [^:]+:|[VDIWE]/[^:(]+(?:\(\s*\d+\))?:"  # ESP-IDF, and logcat's brief form
    r"))+"
)
# Serial lines send NULs, and UTF-16 without its mark has one beside each character.
_SIGNS = str.maketrans({"\u2212": "-", "\u00a0": " ", "\ufeff": None, "\0": None, "\x1a": None})


@functools.lru_cache(maxsize=8)
def _encoding(head: bytes) -> str:
    """That of a file with these first bytes. Where a serial line's noise fits none, it is UTF-8."""
    from charset_normalizer import from_bytes

    # The last character may be cut. Four bytes at a time keep those of UTF-16 and UTF-32 whole.
    while len(head) > _HEAD // 2 and head[-1] > 0x7F:
        head = head[:-4]
    # The library rates prose, which numbers are not: it would drop UTF-8 for a minus sign, or rank it below cp1252.
    fitting = from_bytes(head, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    return min((match.encoding for match in fitting), key=_ENCODINGS.index, default="utf_8")


def opening(head: bytes) -> str:
    """The first bytes of a text file as text, without blank space before it."""
    return head.decode(_encoding(head), "replace").translate(_SIGNS).lstrip()


def is_text(head: bytes) -> bool:
    """Whether these first bytes are numbers and names, and not a tensor's own bytes, which would decode as well."""
    # In any encoding, three quarters of such a text's bytes are ASCII or 0, besides its mark. So few tensors get as far
    # as being decoded.
    filled = head.replace(b"\0", b"")
    if len(filled.translate(None, _PLAIN)) > len(filled) / 4 + 3:
        return False
    text = head.decode(_encoding(head), "replace").lstrip("\ufeff")[:-1]
    odd = sum(letter not in _PLAIN_LETTERS for letter in text)
    has_several_words = bool(re.search(r"[\s,;\[]", text))
    return bool(text) and odd <= 0.1 * len(text) and (has_several_words or len(head) < 24)


def first_bytes(path: Path) -> bytes:
    try:
        with open(path, "rb") as stream:
            head = stream.read(_HEAD)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror or error}. Check the path.") from None
    if not head:
        raise InputError(f"{path} is empty. Give a file with values in it.")
    return head


def lines(path: Path) -> Iterator[str]:
    """One at a time, without their endings or colour codes."""
    with open(path, encoding=_encoding(first_bytes(path)), errors="replace", newline=None) as stream:
        while line := stream.readline(limits.LINE_CHARACTERS):
            if len(line) == limits.LINE_CHARACTERS:
                raise InputError(
                    f"{path} has a line of over {limits.LINE_CHARACTERS:,} characters. Save it in a binary format."
                )
            if "\x1b" in line:
                line = _COLOUR.sub("", line)
            if not line.isascii() or "\0" in line or "\x1a" in line:
                line = line.translate(_SIGNS)
            yield line.rstrip("\n")


def read_json(path: Path) -> Any:
    text = "\n".join(lines(path))
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Mend it, or save it again.") from None


def without_prefix(line: str) -> str:
    """A log line without its timestamp, level and tag."""
    found = _PREFIX.match(line[:200])
    return line[found.end() :] if found else line
