"""The bounded list of accepted model or rules versions that commit metadata holds."""

_MAX_VERSIONS = 10


def select_latest_versions(*versions: str) -> tuple[str, ...]:
    """The latest is last, in `versions` and in the result.

    >>> select_latest_versions("a", "b", "a")
    ('b', 'a')
    """
    return tuple(dict.fromkeys(reversed(versions)))[:_MAX_VERSIONS][::-1]
