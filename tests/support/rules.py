"""Rules files and their lists."""

import json


def write_rules_file(directory, *rules, **lists):
    """A rule is a condition or a dict of keys. A list is a field and its entries."""
    lines = ["[lists]"]
    for name, (field, entries) in lists.items():
        (directory / f"{name}.txt").write_text("\n".join(entries))
        lines.append(f'{name} = {{ field = "{field}", file = "{name}.txt" }}')
    for index, rule in enumerate(rules):
        keys = {"name": f"r{index}", "action": "decline"}
        keys |= {"when": rule} if isinstance(rule, str) else rule
        lines += ["[[rules]]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
    path = directory / "rules.toml"
    path.write_text("\n".join(lines))
    return path
