"""Detect the encoding of a text file."""

import codecs
import io
import math
from typing import IO

UTF_8 = "utf_8_sig"  # also strips a byte order mark
# The other codecs that are detected, with their names in messages.
DISPLAY_NAMES = {
    "utf_16": "UTF-16",
    "utf_16_le": "UTF-16",
    "gb18030": "GB18030",
    "cp1252": "Windows-1252",
}
MAX_DETECTION_BYTES = 250_000_000  # charset-normalizer decodes its whole input in memory
_BLOCK_BYTES = 1 << 16
_MAX_CHAOS = 0.15  # charset-normalizer's measure of how unlike text a decoding is


def detect_encoding(content: bytes | IO[bytes]) -> str | None:
    """Return the codec of `content`, which is bytes or a seekable binary file at its start.

    Returns:
        `UTF_8` or a key of `DISPLAY_NAMES`. None if no codec yields plausible text, if two are
        equally plausible, or if `content` is not UTF-8 and exceeds `MAX_DETECTION_BYTES`.
    """
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    # charset-normalizer may rank another codec above valid UTF-8, and is slow to import.
    if _is_utf_8(file):
        return UTF_8
    from charset_normalizer import from_bytes

    file.seek(0)
    if len(content := file.read(MAX_DETECTION_BYTES + 1)) > MAX_DETECTION_BYTES:
        return None
    matches = from_bytes(
        content,
        steps=16,
        chunk_size=4096,
        threshold=math.inf,  # a finite one can reject the codec that a byte order mark declares
        cp_isolation=list(DISPLAY_NAMES),
        preemptive_behaviour=False,  # an article may quote a charset declaration
    )
    if (best := matches.best()) is None:
        return None
    is_ambiguous = sum(match.chaos <= best.chaos for match in matches) > 1
    return best.encoding if best.bom or (best.chaos <= _MAX_CHAOS and not is_ambiguous) else None


def _is_utf_8(file: IO[bytes]) -> bool:
    """Return whether `file` is valid UTF-8 through its first block that is not ASCII."""
    block = file.read(_BLOCK_BYTES)
    if block[1:2] == b"\0":  # ASCII in UTF-16 with no byte order mark is also valid UTF-8
        return False
    while block and block.isascii():
        block = file.read(_BLOCK_BYTES)
    try:
        codecs.getincrementaldecoder("utf_8")().decode(block, final=not file.read(1))
    except UnicodeDecodeError:
        return False
    return True
