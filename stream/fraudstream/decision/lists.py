"""A list file, and the test of membership in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from fraudstream.columns.values import (
    CARD_NUMBER,
    fold_category,
    parse_category,
    remove_card_separators,
)
from fraudstream.decision.arrow_arrays import build_text_array
from fraudstream.decision.text_files import read_chunks
from fraudstream.errors import UserError
from fraudstream.files import FileSignature, read_signature

MAX_ENTRIES = 1_000_000
_MAX_FILE_BYTES = 256 << 20
# What `parse_category` and `fold_category` do more to than trim it and lower its case.
_NEEDS_PARSER = r"[^ -~]|\.0*$"
_ROUNDED_NUMBER = r"^\s*[0-9][.,][0-9]+E\+[12][0-9]\s*$"


@dataclass(frozen=True, slots=True, eq=False)
class EntryList:
    """Holds 64-bit hashes, so it takes 8 bytes per entry and can't disclose one.

    `hash` is SipHash with a key per process, so a list is valid only in the process that loaded it.
    """

    path: Path
    ignore_case: bool
    signature: FileSignature
    sorted_hashes: NDArray[np.int64] = field(repr=False)

    @classmethod
    def load_file(cls, path: Path, ignore_case: bool) -> Self:
        signature, entry_count = read_signature(path), 0
        parts = [np.empty(0, np.int64)]
        for chunk in read_chunks(path, _MAX_FILE_BYTES):
            parts.append(_hash_keys(_compute_chunk_keys(path, chunk, ignore_case)))
            entry_count += len(parts[-1])
            if entry_count > MAX_ENTRIES:
                raise UserError(f"{path} has more than {MAX_ENTRIES:,} entries")
        return cls(path, ignore_case, signature, np.sort(np.concatenate(parts)))

    @property
    def entry_count(self) -> int:
        return len(self.sorted_hashes)

    def match_values(self, categories: Sequence[str | None]) -> NDArray[np.bool_]:
        """`categories` are results of `parse_category`. A missing value is in no list."""
        if not self.entry_count:
            return np.zeros(len(categories), np.bool_)
        distinct = list(filter(None, set(categories)))
        hashes = _hash_keys([_compute_key(category, self.ignore_case) for category in distinct])
        nearest = self.sorted_hashes.take(self.sorted_hashes.searchsorted(hashes), mode="clip")
        listed = set(compress(distinct, (nearest == hashes).tolist()))
        return np.fromiter(map(listed.__contains__, categories), np.bool_, len(categories))


def _hash_keys(keys: list[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, keys), np.int64, len(keys))


def _compute_key(category: str, ignore_case: bool) -> str:
    if category[0].isdigit():
        if category.isascii() and category.isdigit():
            return category
        category = remove_card_separators(category)
    return fold_category(category) if ignore_case else category


def _compute_chunk_keys(path: Path, chunk: str, ignore_case: bool) -> list[str]:
    """`_compute_key` of each entry. Arrow, which releases the GIL, does the plain ones."""
    lines = pc.ascii_trim_whitespace(pc.split_pattern(build_text_array([chunk]), "\n").flatten())
    if "E+" in chunk and pc.any(pc.match_substring_regex(lines, _ROUNDED_NUMBER)).as_py():
        raise UserError(
            f"{path} has a number that a spreadsheet rounded to scientific notation. "
            "Format the column as text and export it again"
        )
    needs_parser = pc.match_substring_regex(lines, _NEEDS_PARSER)
    plain = lines.filter(pc.invert(needs_parser))
    is_card = pc.match_substring_regex(plain, f"^(?:{CARD_NUMBER.pattern})$")
    digits = pc.replace_substring_regex(plain, "[^0-9]", "") if is_card.true_count else plain
    keys = pc.if_else(is_card, digits, pc.ascii_lower(plain) if ignore_case else plain)
    categories = filter(None, map(parse_category, lines.filter(needs_parser).to_pylist()))
    return [*filter(None, keys.to_pylist()), *(_compute_key(c, ignore_case) for c in categories)]
