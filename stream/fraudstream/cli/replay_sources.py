"""Chooses what `replay` sends, from the column roles that `train` would assign."""

import logging
from collections.abc import Sequence

from fraudstream.columns.times import combine_times
from fraudstream.errors import UserError
from fraudstream.tables.table import Table
from fraudstream.tools.replay.labels import LabelSource
from fraudstream.tools.replay.rows import RowSource
from fraudstream.tools.replay.timeline import Timeline
from fraudstream_trainer.data.roles import RoleOptions, Roles, assign_roles

log = logging.getLogger(__name__)


def build_sources(
    table: Table,
    *,
    label: str | None = None,
    key: str | None = None,
    entities: Sequence[str] = (),
    loop: bool = False,
    label_delay_seconds: int | None = None,
) -> tuple[RowSource, LabelSource | None]:
    """There are labels only with `label_delay_seconds`."""
    roles = assign_roles(table, RoleOptions(label=label))
    key_column = table.get_column(key, "--key") if key else roles.get_column("card")
    entity_columns = [table.get_column(name, "--entity") for name in entities]
    identifier, date = roles.get_column("identifier"), roles.time_columns.get("date")
    for column in filter(None, [key_column, *entity_columns]):
        if column.is_list or (roles.label and column.path == roles.label.path):
            raise UserError(
                f"'{column.name}' holds lists or labels, so it can't be a key or entity"
            )
    source = RowSource(
        table,
        excluded=[roles.label.path] if roles.label else [],
        key=key_column.path if key_column else None,
        identifier=identifier.path if identifier else None,
        date=date.path if date else None,
    )
    if label_delay_seconds is None:
        if loop and key_column and date:
            source.timeline = _read_timeline(table, roles)
        elif loop and key_column and roles.time_columns:
            log.warning("--loop repeats transaction times: %s has no date column", table.path)
        return source, None
    if not (roles.label and roles.time_columns):
        raise UserError(f"--labels-topic needs a label column and a time column in {table.path}")
    if loop and not date:
        raise UserError(f"--labels-topic with --loop needs the date in one column of {table.path}")
    source.timeline = _read_timeline(table, roles)
    columns = [
        *roles.time_columns.values(),
        roles.get_column("card"),
        roles.get_column("merchant"),
        key_column,
        *entity_columns,
        # Without an identifier, history tells transactions apart by their amount too.
        None if identifier else roles.get_column("amount"),
    ]
    paths = [column.path for column in columns if column]
    [labels] = table.read([roles.label])
    return source, LabelSource(source, source.timeline, labels, paths, label_delay_seconds)


def _read_timeline(table: Table, roles: Roles) -> Timeline:
    values = table.read(list(roles.time_columns.values()))
    parts = dict(zip(roles.time_columns, values, strict=True))
    return Timeline(combine_times(parts), parts.get("date"))
