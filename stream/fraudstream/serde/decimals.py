"""Decodes the decimal encoding of Avro, Protobuf and Connect: an unscaled big-endian integer."""

from decimal import Decimal

MAX_DECIMAL_BYTES = 256  # Over 600 digits. Integer-to-string conversion takes quadratic time.


def decode_decimal(unscaled: bytes, scale: int) -> Decimal:
    r"""
    >>> decode_decimal(b"\xfb\x2e", 2)
    Decimal('-12.34')
    """
    if len(unscaled) > MAX_DECIMAL_BYTES:
        raise ValueError
    # Construction from a string is exact, whatever the decimal context's precision.
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}E{-scale}")
