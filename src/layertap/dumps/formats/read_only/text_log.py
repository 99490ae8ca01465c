"""Logs of a name followed by values: serial consoles, C arrays, and ExecuteNetwork's text."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from layertap.base import textfiles
from layertap.dumps.dump_file import Sizes
from layertap.dumps.dump_format import FIRST_INFERENCE, DumpFormat, Evidence
from layertap.dumps.recording import Item, by_inference

_SEPARATORS = str.maketrans(dict.fromkeys(",;{}[]()|\"'", " "))
_DECIMAL = r"[-+]?(?:(?:\d+\.\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?))"
_NUMBER = re.compile(
    rf"{_DECIMAL}|[-+]?\d*\.\d*(?:[eE][-+]?\d+)?[fF]|\d+[uUlL]+|0[xX][0-9a-fA-F]+[uU]?|[0-9a-fA-F]{{2}}|(?=\w*\d)[0-9a-fA-F]{{4}}(?:[0-9a-fA-F]{{4}})?"
)
_IS_DECIMAL = re.compile(_DECIMAL).fullmatch
_COMMENT = re.compile(r"/\*.*?\*/|(?<![:\w])//.*")
#: ExecuteNetwork describes each input and output before it runs.
_NETWORK_INFO = re.compile("Quantization Offset:.*Quantization scale")
_DEFAULT_DIGITS = 6


@dataclass
class _Style:
    """What a log's earlier records have shown of how it is printed."""

    is_bare_hex: bool = False
    #: The significant digits of its %g.
    digits: int = 0


def _split(line: str, sizes: Sizes) -> tuple[str, list[str]]:
    """What a line says, and the values that end it."""
    text = _COMMENT.sub(" ", textfiles.without_prefix(line)).strip()
    cut = max(text.rfind(":"), text.rfind("="))
    if cut >= 0 and text[cut + 1 : cut + 2].isdigit():
        # The colon may be part of a name such as input:0.
        word_end = cut + len(re.split(r"[\s,]", text[cut:], maxsplit=1)[0])
        cut = word_end if sizes(text[:word_end].split()[-1]) and text[word_end : word_end + 1] != "," else cut
    tokens = text[cut + 1 :].translate(_SEPARATORS).split()
    count = next((i for i, token in enumerate(reversed(tokens)) if not _NUMBER.fullmatch(token)), len(tokens))
    words = tokens[: len(tokens) - count]
    if cut < 0 and tokens and not words and _is_a_short_name(tokens[0], sizes):
        words, count = tokens[:1], count - 1
    return " ".join([text[: max(cut, 0)], *words]).strip(), tokens[len(tokens) - count :]


def _is_a_short_name(token: str, sizes: Sizes) -> bool:
    """A tensor called `c1` looks like a byte in hex."""
    return len(token) == 2 and not token.lstrip("-").isdigit() and bool(sizes(token))


def _mantissas(tokens: list[str]) -> list[str]:
    return [
        token.lower().rstrip("f").partition("e")[0] for token in tokens[:4096] if token[-1:].isdigit() or "." in token
    ]


def _blur(tokens: list[str], style: _Style) -> tuple[float, float]:
    """%f leaves the same number of decimals on every value, and %g up to so many significant digits on each."""
    mantissas = _mantissas(tokens)
    # One damaged value doesn't change how the rest were printed.
    ((places, alike),) = Counter(len(each.partition(".")[2]) for each in mantissas).most_common(1) or [(0, 0)]
    scientific = any("e" in token.lower() for token in tokens[:4096])
    if places and alike >= len(mantissas) - (len(mantissas) > 8 and any(each.endswith("0") for each in mantissas)):
        return (0.5 * 10.0**-places, 0.0) if scientific else (0.0, 0.5 * 10.0**-places)
    lengths = [len(re.sub(r"\D", "", each).lstrip("0")) for each in set(mantissas) if "." in each]
    digits = max(lengths, default=0)
    # Round values are short too. But few of those are all as long as the longest.
    if digits >= _DEFAULT_DIGITS or (digits > 1 and lengths.count(digits) >= max(3, len(lengths) / 2)):
        style.digits = max(style.digits, digits)
    return 5 * 10.0 ** -min(max(style.digits or _DEFAULT_DIGITS, digits), 26), 0.0


def _is_cut_short(tokens: list[str]) -> bool:
    """Whether the last value is shorter than all the others were printed: in decimals, or in hex digits."""
    widths = [len(token) if token[:2].lower() == "0x" else len(token.partition(".")[2]) for token in tokens]
    return len(set(widths[:-1])) == 1 and len(widths) > 2 and widths[-1] < widths[0]


def _item(name: str, tokens: list[str], style: _Style) -> Item:
    prefixed = any(token[:2] in ("0x", "0X") for token in tokens)
    # C's literals end in letters for their type. Without a point, a last f is a hex digit.
    plain = [token.rstrip("fF") if "." in token else token.rstrip("uUlL") for token in tokens]
    two_digits = all(len(token) == 2 and token.isalnum() for token in plain)
    padded = two_digits and (style.is_bare_hex or any(token[0] == "0" for token in plain))
    if prefixed or padded or not all(map(_IS_DECIMAL, plain)):
        bases = [10 if prefixed and token[:2].lower() != "0x" else 16 for token in plain]
        try:
            bits = [int(token, base) % 2**64 for token, base in zip(plain, bases, strict=True)]
        except ValueError:
            # Hex among fractions: a record of no values, which fits no tensor.
            bits = []
        style.is_bare_hex |= not prefixed and bool(bits) and all(len(token) % 2 == 0 for token in plain[:64])
        return Item(name, np.array(bits, np.uint64), "hex", shaped=False, unverified=True)
    return Item(name, np.array(plain, np.float64), "numbers", shaped=False, blur=_blur(plain, style), unverified=True)


def _records(path: Path, sizes: Sizes) -> Iterator[Item]:
    """Values with no name before them get the file's."""
    name, tokens, style, ends_in_a_value = path.stem, list[str](), _Style(), False
    for line in textfiles.lines(path):
        if _NETWORK_INFO.search(line):
            continue
        head, values = _split(line, sizes)
        ends_in_a_value = bool(values) and line.endswith(values[-1])
        if head and sizes(head) is None and len(values) < 3:
            unfinished = len(tokens) < (sizes(name) or 0)
            if unfinished and (tokens or not values):
                # Another message has come between the lines of a record.
                continue
        if head:
            if tokens:
                yield _item(name, tokens, style)
            name, tokens = head, []
        tokens += values
    if tokens:
        is_open = ends_in_a_value and _ends_in_mid_line(path)
        item = _item(name, tokens[:-1] if is_open and _is_cut_short(tokens) else tokens, style)
        item.last, item.open_ended = True, is_open
        yield item


def _ends_in_mid_line(path: Path) -> bool:
    with open(path, "rb") as stream:
        stream.seek(max(0, path.stat().st_size - 4))
        return not stream.read().replace(b"\0", b"")[-1:].isspace()


FORMAT = DumpFormat(
    "text log",
    recognises=lambda file: file.is_text,
    read=lambda file, recording: by_inference(_records(file.path, file.sizes)),
    evidence=Evidence.NONE,
    inference_of=lambda path: FIRST_INFERENCE,
)
