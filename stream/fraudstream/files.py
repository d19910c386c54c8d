"""Checks output paths, detects changed files, and writes files atomically."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fraudstream.errors import UserError

type FileSignature = tuple[int, int, int, int]


def read_signature(path: Path) -> FileSignature:
    """Follows symbolic links, which is how Kubernetes swaps a file."""
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "invalid path")
        raise UserError(f"can't read {path}: {cause}") from None
    if not stat.S_ISREG(status.st_mode):
        raise UserError(f"{path} is not a regular file")
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def find_signature(path: Path) -> FileSignature | None:
    """None for a file that can't be read."""
    try:
        return read_signature(path)
    except UserError:
        return None


def check_writable(path: Path, *used_paths: Path) -> None:
    for other in used_paths:
        if path.resolve() == other.resolve() or (
            path.exists() and other.exists() and path.samefile(other)
        ):
            raise UserError(f"{path} is used for two files, and one would overwrite the other.")
    if not path.parent.is_dir():
        raise UserError(f"Can't write {path}: directory {path.parent} does not exist")
    if path.exists() and not path.is_file():
        raise UserError(f"Can't write {path}: it is not a regular file")
    if not os.access(path.parent, os.W_OK):
        raise UserError(f"Can't write {path}: its directory is read-only")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which is renamed to `path` if the block raises nothing."""
    temporary_path = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        temporary_path.touch()
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}") from error
    try:
        yield temporary_path
        with temporary_path.open("rb+") as written:
            os.fsync(written.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
