"""The rules of the raw job as data, from which each contender builds its own form."""

from typing import NamedTuple


class Rule(NamedTuple):
    name: str
    action: str
    terms: tuple[tuple[str, str, float], ...] = ()
    """Comparisons that must all hold. `amount` stands for the data set's amount field."""
    entity_list: str | None = None
    """The entity whose list must contain the record's value."""

    @property
    def depends_on_order(self):
        """Whether the order in which partitions are consumed can change its matches."""
        return any(name.startswith(("merchant_", "score")) for name, _, _ in self.terms)


# No limit is a value that a feature can take, so float32 and float64 give the same matches.
RULES = (
    Rule("blocked-merchant", "decline", entity_list="merchant"),
    Rule("trusted-card", "allow", (("amount", "<", 499.995),), "card"),
    Rule("amount-limit", "decline", (("amount", ">", 4999.995),)),
    Rule("card-testing", "review", (("card_count_1h", ">", 3.5), ("amount", "<", 9.995))),
    Rule("daily-limit", "review", (("card_amount_sum_1d", ">", 2499.995),)),
    Rule("velocity", "review", (("card_count_1d", ">", 19.5),)),
    Rule("repeat", "review", (("card_seconds_since_previous", "<", 9.5), ("amount", ">", 99.995))),
    Rule("night", "review", (("hour_of_day", "<", 4.5), ("amount", ">", 999.995))),
    Rule("outlier", "review", (("card_amount_to_mean_30d", ">", 8.5), ("score", ">", 0.2))),
    Rule("compromised-merchant", "review", (("merchant_fraud_count_7d", ">", 4.5),)),
)
