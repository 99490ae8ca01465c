"""Text as people save it: any common encoding and line ending, with colour codes and log prefixes."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from layertap.base import limits
from layertap.base.errors import InputError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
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
_SIGNS = str.maketrans({"\u2212": "-", "\u00a0": " ", "\ufeff": None, "\0": None, "\x1a": None})


def encoding_of(head: bytes) -> str | None:
    """None if these first bytes of a file are not text."""
    encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), "utf-8")
    if encoding == "utf-8" and len(head) >= 4 and b"\0" in head[:2]:
        encoding = "utf-16-be" if head[0] == 0 else "utf-16-le"
    text = head.decode(encoding, "replace")[:-1]
    odd = sum(not (c.isascii() and c.isprintable()) and c not in "\r\n\t\x1b\ufeff" for c in text)
    return (
        encoding
        if text and odd <= 0.1 * len(text) and any(c.isspace() or c in ",;[" for c in text + " " * (len(head) < 24))
        else None
    )


def first_bytes(path: Path, count: int = 4096) -> bytes:
    try:
        with open(path, "rb") as stream:
            head = stream.read(count)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror or error}. Check the path.") from None
    if not head:
        raise InputError(f"{path} is empty. Give a file with values in it.")
    return head


def lines(path: Path) -> Iterator[str]:
    """One at a time, without their endings or colour codes."""
    with open(path, encoding=encoding_of(first_bytes(path)) or "utf-8", errors="replace", newline=None) as stream:
        while line := stream.readline(limits.LINE_CHARACTERS):
            if len(line) == limits.LINE_CHARACTERS:
                raise InputError(
                    f"{path} has a line of over {limits.LINE_CHARACTERS:,} characters. Save it in a binary format."
                )
            line = _COLOUR.sub("", line) if "\x1b" in line else line
            yield (
                line if line.isascii() and "\0" not in line and "\x1a" not in line else line.translate(_SIGNS)
            ).rstrip("\n")


def without_prefix(line: str) -> str:
    """A log line without its timestamp, level and tag."""
    found = _PREFIX.match(line[:200])
    return line[found.end() :] if found else line
