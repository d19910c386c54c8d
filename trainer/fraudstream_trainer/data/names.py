"""What a column's name suggests about its role."""

import re
from collections.abc import Iterable, Sequence

from fraudstream.tables.inference import ColumnInfo

# Patterns match a whole name in snake case. In each tuple, the likeliest pattern is first.
TRANSACTION = "(transaction|trans|txn|trx|tx|payment|event)"
EVENT = f"({TRANSACTION}|purchase|order|sale|auth|authori[sz]ation|transfer|incident|claim|booking)"
PERSON = (
    "((card|account)?_?holder|customer|cust|client|user|account|acct|owner|payer|payee|sender"
    "|recipient|receiver|beneficiary|buyer|applicant|insured|member|passenger|contact)"
)
_ID = "(id|number|num|no|nr|ref|reference|key|token|hash|uuid|guid)"

LABELS = (
    "(is|tx)?_?fraud(ulent)?(_?(label|flag|bool))?",
    "class",
    "label",
    "target",
)
LABEL_HINTS = (
    r"\w*fraud\w*",
    rf"(\w+_)?label(_\w+)?|({EVENT}_)?(class|target)",
    r"(\w+_)?(charge_?back|charged_back|cbk|laundering|scam|anomaly|anomalous|suspicious)(_\w+)?",
)
NEGATED_LABEL = r"(is_?)?(legit|legitimate|genuine)"
NON_LABEL_WORDS = (
    r"(\w+_)?(prior|prev|previous|past|history|flagged|predicted|prediction|pred|merchant|not|non"
    r"|no|score|model|rule|alert|count|check|protection)(_\w+)?"
)
TIMES = (
    *(
        f"({TRANSACTION}_?)?{word}"
        for word in ("time_?stamp", "date_?time", "date_trans_time", "time", "date", "dt", "ts")
    ),
    "created_?at",
    "unix_?time",
    "epoch",
    "step",
)
DATES = (*TIMES[:3], f"({TRANSACTION}_?)?date")
OTHER_DATES = (
    r"\w*(birth|dob|expir|sign_?up|regist|open|join|issue|bind|since|last|first|prev|charge_?back"
    r"|dispute|refund|report|label|fraud|account|customer|user)\w*"
)
TIME_UNITS = (
    r"(\w+_)?(time|second|sec|minute|hour|day|week|month|year|date|elapsed|period)s?(_\w+)?"
)
TRANSACTION_IDS = (f"{TRANSACTION}_?{_ID}", "id", "uuid")
SECONDARY_IDS = (f"{EVENT}_?{_ID}", f"(invoice|receipt|request)_?{_ID}", "reference|ref")
CARDS = (
    f"pan|(credit_?|debit_?)?(card|cc)_?({_ID}|pan|fingerprint)",
    f"(card_?holder|account|acct|customer|cust|client|user|payer|sender|entity)_?{_ID}",
)
BARE_CARDS = ("card|cc", "card_?holder|account|customer|client|user|payer|sender|name_orig")
MERCHANTS = (f"merchant(_?{_ID})?|mid", "merchant_?name", f"(terminal|store|shop|seller)(_?{_ID})?")
CATEGORIES = ("(merchant_?)?category", "mcc(_?code)?|merchant_?category_?code", "merchant_?type")
AMOUNTS = (
    f"({EVENT}_?)?(amount|amt)",
    f"({EVENT}_?)?(amount|amt)_?(usd|eur|gbp|inr|cents|value)",
    f"{EVENT}_?(value|total)|total(_{EVENT})?_?amount",
)
ROW_COUNTER = r"row_?(number|num|no|id|index)?|index|idx|unnamed(_\d+)*|index_level_\d+"
ID_SUFFIX = (
    r"(\w+_)?(id|uuid|guid)|(customer|cust|client|user|account|card|order|session|device)id"
    rf"|{TRANSACTION}_?{_ID}"
)
WEAK_ID_SUFFIX = rf"\w+_{_ID}"
GROUP = r"\w*(merchant|terminal|store|shop|category|type|country|currency|product|channel|mcc)\w*"
CODE = r"\w*(mcc|zip|(zip|post|postal|category|country|currency)_?code)"


def to_snake_case(name: str) -> str:
    """
    >>> to_snake_case("Is Fraud?"), to_snake_case("card.holderID"), to_snake_case("IPAddress2")
    ('is_fraud', 'card_holder_id', 'ip_address_2')
    """
    name = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=\D)(?=\d)", "_", name)
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def matches_name(column: ColumnInfo, *patterns: str) -> bool:
    """Tests the whole path and its last key, or its last two keys where the last is generic."""
    leaf = to_snake_case(column.path[-1])
    # meta.timestamp is the time, but customer.id is no transaction id, nor ticket.class a label.
    names = {to_snake_case("_".join(column.path[-2:])), to_snake_case(column.name)}
    names |= set() if leaf in ("id", "class", "name") else {leaf}
    return any(re.fullmatch(pattern, name) for pattern in patterns for name in names)


def find_by_name(columns: Iterable[ColumnInfo], patterns: Sequence[str]) -> ColumnInfo | None:
    columns = sorted(columns, key=lambda column: len(column.path))
    matches = (c for pattern in patterns for c in columns if matches_name(c, pattern))
    return next(matches, None)
