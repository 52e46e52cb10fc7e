"""What a search found: the answer in words, and a row for each design."""

from collections import Counter
from dataclasses import dataclass

from pdes.common.units import format_seconds, format_watts
from pdes.network.bill.counting import COPPER, OPTICAL, SWITCH
from pdes.network.bill.price_list import format_money, format_speed
from pdes.study.design.keys import Limits
from pdes.study.design.search import Candidate, Search
from pdes.study.digits import rounded
from pdes.study.sweep.design import as_json
from pdes.study.table import RANGE, Row, notices_of

DIGITS = 3
MAX_RUN_NOTICES = 4
ANSWER, NEAREST, FRONT, BEATEN, PRUNED = "answer", "nearest", "front", "beaten", "pruned"
OVER_LIMIT, FAILED = "over a limit", "failed"
COLUMNS = (
    *("design", "status", "front", "cost", "power_w", "runtime_s", *RANGE, "margin_s", "level"),
    *("least_runtime_s", "topology", "radix", "taper", "bandwidth", "nics", "routing"),
    *("switches", "copper_cables", "optical_cables"),
)
LAST_COLUMNS = (
    *("network", "machine_file", "error", "verdict", "study", "nodes", "currency", "prices"),
    *("cost_limit", "power_limit_w", "runtime_limit_s"),
)


@dataclass(frozen=True)
class Findings:
    search: Search
    front: list[Candidate]
    answer: Candidate  # or the nearest, if none meets the limits

    @property
    def limits(self) -> Limits:
        return self.search.file.keys.limits

    def verdict(self) -> str:
        answer, limits = self.answer, self.limits
        wanted = _listed([self._amount(k, x) for k, x in limits.model_dump().items() if x])
        costs = (
            f"{_in_words(answer)}. It costs {self._amount('cost', answer.cost)}, draws "
            f"{self._amount('power', answer.design.bill.power_w)} and runs the mix in "
            f"{self._amount('runtime', answer.least_s)}."
        )
        if broken := answer.breaks(limits):
            lacks = _listed([self._excess(name) for name in broken])
            return f"No design stays within {wanted}. The nearest is {costs} That is {lacks}."
        if limits.runtime:
            return f"The cheapest design within {wanted} is {costs}"
        gain = self.search.file.keys.least_gain
        best = f"cheapest design that none beats by {100 * gain:g}%" if gain else "fastest design"
        return f"{f'Within {wanted}, the' if wanted else 'The'} {best} is {costs}"

    def level_text(self) -> str:
        rivals = [one for one in self._best_of_each() if one is not self.answer]
        if not (level := [one for one in rivals if self._is_level(one)]):
            return "No other design that was simulated whole is level with it."
        cheapest = min(level, key=lambda one: one.cost)
        text = f"It is level with {len(level):,} of the other designs that were simulated whole"
        if cheapest.cost >= self.answer.cost:
            return f"{text}, none of which is cheaper."
        cost, time = self._amount("cost", cheapest.cost), self._amount("runtime", cheapest.least_s)
        return f"{text}. The cheapest of those is {_in_words(cheapest)}, at {cost} and {time}."

    def shares_text(self) -> str:
        rows, total_s = self.answer.rows, self.answer.least_s
        shares = [
            f"{job.name} {job.weight * float(rows[job.name]['runtime_s']) / total_s:.0%}"
            for job in self.search.jobs
        ]
        low, high = (
            self._amount("runtime", self.search.mixed_s(self.answer, end)) for end in RANGE
        )
        return (
            f"Its time divides into {_listed(shares)}. On a real machine it should be {low} to "
            f"{high}, but the designs share most of that error."
        )

    def notices(self) -> list[str]:
        counts = Counter(notice for row in self.answer.rows.values() for notice in notices_of(row))
        notices = [notice for notice, _ in counts.most_common(MAX_RUN_NOTICES)]
        for name, share in self.search.undercuts.items():
            if share < 1:
                notices.append(
                    f"A run of {name} beat its bound by {100 * (1 - share):.2g}%, so the bounds of "
                    "that workload were lowered by twice as much. --every-design needs no bounds."
                )
        return notices + self.answer.design.bill.notices

    def columns(self) -> list[str]:
        return [*COLUMNS, *(_time_column(job.name) for job in self.search.jobs), *LAST_COLUMNS]

    def rows(self, machine_files: dict[Candidate, str]) -> list[Row]:
        """In order of cost."""
        least_s: dict[object, float] = {}
        for one in self.search.candidates:
            least_s[one.design] = min(least_s.get(one.design, one.least_s), one.least_s)
        rows = []
        for one in sorted(self._best_of_each(), key=lambda one: (one.cost, one.least_s)):
            values = _description(one) | self._results(one) | self._study()
            values["least_runtime_s"] = None if one.error else least_s[one.design] or None
            values["machine_file"] = machine_files.get(one)
            rows.append({k: " ".join(str(x).split()) for k, x in values.items() if x is not None})
        return rows

    def _best_of_each(self) -> list[Candidate]:
        """Each design's fastest rule that ran every workload, or else its lowest bound."""
        ranked = sorted(self.search.candidates, key=lambda one: (not one.is_whole, one.least_s))
        return list({one.design: one for one in reversed(ranked)}.values())

    def _results(self, one: Candidate) -> dict[str, object]:
        values: dict[str, object] = {"status": self._status(one), "error": one.error}
        values |= {_time_column(name): row.get("runtime_s") for name, row in one.rows.items()}
        if one.is_whole:
            values |= {end: self.search.mixed_s(one, end) for end in RANGE}
            values |= {"runtime_s": one.least_s, "margin_s": self.search.margin_s(one)}
            values |= {"level": int(self._is_level(one))}
        values["routing"] = one.rule if one.rows else None
        values["front"] = self.front.index(one) + 1 if one in self.front else None
        return values | {"verdict": self.verdict() if one is self.answer else None}

    def _study(self) -> dict[str, object]:
        keys, limits = self.search.file.keys, self.limits
        values = {"study": keys.description, "nodes": keys.nodes, "cost_limit": limits.cost}
        return {**values, "power_limit_w": limits.power, "runtime_limit_s": limits.runtime}

    def _status(self, one: Candidate) -> str:
        if one is self.answer:
            return NEAREST if one.breaks(self.limits) else ANSWER
        if one in self.front:
            return FRONT
        if one.error:
            return FAILED
        if {"cost", "power"} & set(one.breaks(self.limits)):
            return OVER_LIMIT
        return BEATEN if one.is_whole else PRUNED

    def _is_level(self, one: Candidate) -> bool:
        if not one.is_whole:
            return False
        margins_s = self.search.margin_s(one) + self.search.margin_s(self.answer)
        return abs(one.least_s - self.answer.least_s) <= margins_s

    def _amount(self, limit: str, value: float) -> str:
        if limit == "cost":
            return format_money(value, self.answer.design.bill.currency)
        return format_watts(rounded(value, DIGITS)) if limit == "power" else format_runtime(value)

    def _excess(self, limit: str) -> str:
        over = self.answer.shares_of(self.limits)[limit] - 1
        amount = self._amount(limit, over * getattr(self.limits, limit))
        return f"{amount} ({rounded(100 * over, 2):,g}%) over the {limit} limit"


def format_runtime(seconds: float) -> str:
    """A mix may take hours."""
    for unit, unit_s in (("h", 3600), ("min", 60)):
        if seconds >= 3 * unit_s:
            return f"{rounded(seconds / unit_s, DIGITS):,g} {unit}"
    return format_seconds(rounded(seconds, DIGITS))


def _description(one: Candidate) -> dict[str, object]:
    choice, bill = one.design.choice, one.design.bill
    return {
        "design": choice.name,
        "cost": bill.cost,
        "power_w": bill.power_w,
        "topology": choice.kind,
        "radix": choice.radix,
        "taper": f"{choice.taper:g}",
        "bandwidth": format_speed(choice.bandwidth),
        "nics": choice.nics,
        "switches": bill.count(SWITCH),
        "copper_cables": bill.count(COPPER),
        "optical_cables": bill.count(OPTICAL),
        "network": as_json(one.design.wiring),
        "currency": bill.currency,
        "prices": "estimate" if bill.is_estimate else "own",
    }


def _in_words(one: Candidate) -> str:
    choice = one.design.choice
    taper = f"a taper of {choice.taper:g}" if choice.taper > 1 else "no taper"
    return (
        f"a {choice.kind} of {choice.radix}-port switches with {taper}, {choice.links} "
        f"for each node, and {one.rule} routing"
    )


def _time_column(workload: str) -> str:
    return f"runtime_s of {workload}"


def _listed(texts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))
