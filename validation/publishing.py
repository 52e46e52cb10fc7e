"""Keeps the stored results, and the tables that the docs quote, up to date."""

import re
from pathlib import Path

import pandas as pd


def store(path: Path, fresh: pd.DataFrame, names: list[str]) -> None:
    """Sets that were not rerun keep their stored results. `names` gives the sets' order."""
    old = pd.read_csv(path) if path.exists() else fresh
    kept = old[old["set"].isin(names) & ~old["set"].isin(fresh["set"])]
    results = pd.concat([kept, fresh], ignore_index=True)
    results = results.sort_values("set", key=lambda sets: sets.map(names.index), kind="stable")
    results.to_csv(path, index=False, float_format="%.5g")


def replace(path: Path, pattern: str, text: str) -> None:
    changed, found = re.subn(pattern, lambda _: text, path.read_text(encoding="utf-8"), count=1)
    if not found:
        raise LookupError(f"{path} has nothing that matches {pattern}")
    path.write_text(changed, encoding="utf-8")


def replace_table(page: Path, table: str) -> None:
    """Replace the table that has the same header."""
    replace(page, re.escape(table.partition("\n")[0]) + r"(\n\|.*)*", table)
