"""Reads a rules file or a list file, and detects one that is incomplete."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

from fraudstream.errors import UserError
from fraudstream.files import read_signature

# Small enough that no step on one chunk holds the GIL for more than a few milliseconds.
_CHUNK_CHARACTERS = 1 << 17


def read_chunks(path: Path, max_bytes: int) -> Iterator[str]:
    """Each chunk has whole lines, with LF for any line ending. Raises UserError."""
    signature = read_signature(path)
    if signature[1] > max_bytes:
        raise UserError(f"{path} is larger than {max_bytes >> 20} MiB")
    try:
        with path.open("rb") as file:
            is_utf16 = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            with io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig") as text:
                while chunk := text.read(_CHUNK_CHARACTERS) + text.readline():
                    if "\0" in chunk:
                        raise UserError(f"{path} has NUL bytes: it is incomplete or not text")
                    yield chunk
    except OSError as error:
        raise UserError(f"can't read {path}: {error.strerror}") from None
    except UnicodeError:
        raise UserError(f"{path} is truncated or not UTF-8 text. Save it as UTF-8") from None
    if read_signature(path) != signature:
        raise UserError(f"{path} changed while it was being read")
