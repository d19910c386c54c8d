"""The rules files of the `rules` workload and of the raw job."""

from benchmarks.contenders.raw_rules import RULES
from tests.support.rules import write_rules_file

RULE_COUNT, ENTRY_COUNT = 50, 100_000


def write_rules(directory):
    """For the credit card data. Live rules match only what the model alerts on, so the alerts
    are those without rules.

    Shadow rules match ordinary records too, and the list is looked up by a field that is
    different in every record.
    """
    directory.mkdir(parents=True, exist_ok=True)
    rules = [{"name": "blocked", "when": "blocked", "action": "decline"}]
    for index in range(1, RULE_COUNT):
        first, second = f"V{index % 28 + 1}", f"V{index * 5 % 28 + 1}"
        when = [
            f"Amount > {20 * index} AND {first} < -2",
            f"abs({first} - {second}) > 6 AND Amount BETWEEN 1 AND {10 * index}",
            f"({first} > 3 OR {second} > 3) AND transaction_id LIKE '%{index}'",
        ][index % 3]
        is_shadow = index % 5 == 0
        when += "" if is_shadow else " AND risk > 900"
        rules.append({"when": when, "action": "review", "shadow": is_shadow})
    entries = [f"blocked-{index}" for index in range(ENTRY_COUNT)]
    return write_rules_file(directory, *rules, blocked=("transaction_id", entries))


def write_raw_rules(directory, data, frame):
    """Write RULES for the RawData `data`. Each list has ENTRY_COUNT entries, which include one in
    500 of the entity's values in `frame`."""
    directory.mkdir(parents=True, exist_ok=True)
    rules, lists = [], {}
    for rule in RULES:
        terms = [
            f"{data.amount if name == 'amount' else name} {operator} {limit}"
            for name, operator, limit in rule.terms
        ]
        if rule.entity_list:
            field = getattr(data, rule.entity_list)
            entries = list(map(str, frame[field].unique()[::500]))
            entries += [f"absent{index}" for index in range(ENTRY_COUNT - len(entries))]
            lists[f"{rule.entity_list}_list"] = field, entries
            terms.append(f"{rule.entity_list}_list")
        rules.append({"name": rule.name, "when": " AND ".join(terms), "action": rule.action})
    return write_rules_file(directory, *rules, **lists)
