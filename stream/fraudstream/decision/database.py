"""The DuckDB configuration under which conditions are parsed and run."""

import duckdb

_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "1GB",
    "threads": 1,
    "async_threads": 0,
    "max_expression_depth": 200,
}
_SETTINGS = (
    # NaN would be greater than every number, and an error is slow to catch.
    "ieee_floating_point_ops = false",
    "error_on_division_by_zero = false",
    "TimeZone = 'UTC'",
    # These move an expression out of its TRY, into a shared projection or a join.
    "disabled_optimizers = 'common_subexpressions,in_clause'",
    "enable_progress_bar = false",
    "lock_configuration = true",
)


def connect_database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=_CONFIG)
    for setting in _SETTINGS:
        connection.execute(f"SET {setting}")
    return connection
