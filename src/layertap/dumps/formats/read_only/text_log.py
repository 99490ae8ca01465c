"""Logs of a name followed by values: serial consoles, C arrays, and ExecuteNetwork's text."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from layertap.base import textfiles
from layertap.dumps.dump_file import Sizes
from layertap.dumps.dump_format import FIRST_INFERENCE, DumpFormat, Evidence
from layertap.dumps.recording import SIX_DIGITS, Item, by_inference

_SEPARATORS = str.maketrans(dict.fromkeys(",;{}[]()|\"'", " "))
_DECIMAL = r"[-+]?(?:(?:\d+\.\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?))"
_NUMBER = re.compile(
    rf"{_DECIMAL}|[-+]?\d*\.\d*(?:[eE][-+]?\d+)?[fF]|\d+[uUlL]+|0[xX][0-9a-fA-F]+[uU]?|[0-9a-fA-F]{{2}}|(?=\w*\d)[0-9a-fA-F]{{4}}(?:[0-9a-fA-F]{{4}})?"
)
_IS_DECIMAL = re.compile(_DECIMAL).fullmatch
_COMMENT = re.compile(r"/\*.*?\*/|(?<![:\w])//.*")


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


def _blur(tokens: list[str]) -> tuple[float, float]:
    """%f leaves the same number of decimals on every value, and %g up to 6 digits on each."""
    mantissas = [
        token.lower().rstrip("f").partition("e")[0] for token in tokens[:4096] if token[-1:].isdigit() or "." in token
    ]
    decimals = {len(mantissa.partition(".")[2]) for mantissa in mantissas}
    scientific = any("e" in token.lower() for token in tokens[:4096])
    if len(decimals) == 1 and (places := max(decimals)):
        return (0.5 * 10.0**-places, 0.0) if scientific else (0.0, 0.5 * 10.0**-places)
    digits = max((len(re.sub(r"\D", "", mantissa).lstrip("0")) for mantissa in mantissas), default=0)
    return SIX_DIGITS / 10 ** min(max(0, digits - 6), 20), 0.0


def _item(name: str, tokens: list[str], hex_log: bool) -> Item:
    """`hex_log` says that an earlier record was in hex without `0x`."""
    prefixed = any(token[:2] in ("0x", "0X") for token in tokens)
    # C's literals end in letters for their type. Without a point, a last f is a hex digit.
    plain = [token.rstrip("fF") if "." in token else token.rstrip("uUlL") for token in tokens]
    two_digits = all(len(token) == 2 and token.isalnum() for token in plain)
    padded = two_digits and (hex_log or any(token[0] == "0" for token in plain))
    if prefixed or padded or not all(map(_IS_DECIMAL, plain)):
        bases = [10 if prefixed and token[:2].lower() != "0x" else 16 for token in plain]
        try:
            bits = [int(token, base) % 2**64 for token, base in zip(plain, bases, strict=True)]
        except ValueError:
            # Hex among fractions: a record of no values, which fits no tensor.
            bits = []
        return Item(name, np.array(bits, np.uint64), "hex", shaped=False)
    return Item(name, np.array(plain, np.float64), "numbers", shaped=False, blur=_blur(plain))


def _records(path: Path, sizes: Sizes) -> Iterator[Item]:
    """Values with no name before them get the file's."""
    name, tokens, hex_log = path.stem, list[str](), False
    for line in textfiles.lines(path):
        head, values = _split(line, sizes)
        if head and sizes(head) is None and len(values) < 3:
            unfinished = len(tokens) < (sizes(name) or 0)
            if unfinished and (tokens or not values):
                # Another message has come between the lines of a record.
                continue
        if head:
            if tokens:
                yield (item := _item(name, tokens, hex_log))
                hex_log |= item.kind == "hex" and not tokens[0].lower().startswith("0x")
            name, tokens = head, []
        tokens += values
    if tokens:
        item = _item(name, tokens, hex_log)
        item.last = True
        yield item


FORMAT = DumpFormat(
    "text log",
    recognises=lambda file: file.is_text,
    read=lambda file, recording: by_inference(_records(file.path, file.sizes)),
    evidence=Evidence.NONE,
    inference_of=lambda path: FIRST_INFERENCE,
)
