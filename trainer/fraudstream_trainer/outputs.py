"""A command's output paths, validated before any work is done."""

import os
from dataclasses import dataclass
from pathlib import Path

from fraudstream.errors import UserError
from fraudstream.files import check_writable


@dataclass(frozen=True)
class OutputPaths:
    model: Path
    report: Path | None = None
    held_out: Path | None = None
    logdir: Path | None = None
    overwrite: bool = False

    def validate(self, input_paths: list[Path], *, keep_model: bool) -> None:
        written = [None if keep_model else self.model, self.report, self.held_out]
        used_paths = [*input_paths, self.model] if keep_model else [*input_paths]
        for path in filter(None, written):
            check_writable(path, *used_paths)
            used_paths.append(path)
        if not keep_model:
            self.check_overwrite()
        if self.logdir:
            ancestor = next(p for p in (self.logdir, *self.logdir.absolute().parents) if p.exists())
            if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
                raise UserError(f"--logdir: {ancestor} is not a writable directory")

    def check_overwrite(self) -> None:
        if self.model.exists() and not self.overwrite:
            raise UserError(
                f"{self.model} exists, and a scorer may be serving it. Replace it with --force."
            )
