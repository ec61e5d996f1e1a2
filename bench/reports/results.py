"""Reads the benchmark's JSON, and pairs each of our timings with the peers' and the tunings'."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Result = dict[str, Any]

SHAPE = {"experts": "E", "top_k": "k", "hidden": "H", "intermediate": "I"}
CASE = ("op", "tokens", *SHAPE, "dtype", "routing", "score", "groups", "layout", "pdl", "seed")


def read(path: Path) -> list[Result]:
    """By lines, since a run that was killed leaves its array open, and runs may follow one another in a file."""
    lines = (line.rstrip(",") for line in path.read_text().splitlines())
    return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]


def as_json(results: list[Result]) -> str:
    return "[\n" + ",\n".join(map(json.dumps, results)) + "\n]\n"


def case_of(result: Result) -> str:
    return " ".join(f"{field}={result[field]}" for field in CASE if result.get(field))


def shape_of(result: Result) -> str:
    """A model's name, or the sizes, with whatever else is unusual about the case."""
    sizes = " ".join(f"{letter}={result[field]}" for field, letter in SHAPE.items() if result.get(field))
    name = sizes if result["model"] == "other" or not result.get("intermediate") else result["model"]
    unusual = (result.get(field) for field in ("dtype", "routing", "layout"))
    return ", ".join([name, *(word for word in unusual if word and word not in ("balanced", "rows"))])


def is_ours(result: Result) -> bool:
    return result["implementation"] == "moe" and not result.get("tuning")


@dataclass
class Pair:
    ours: Result
    other: Result

    @property
    def ratio(self) -> float:
        """Above 1 where ours is the faster."""
        return self.other["median_us"] / self.ours["median_us"]


def pairs(results: list[Result]) -> Iterator[Pair]:
    """Peers and tunings follow our result for the same case, and are compared with that one alone."""
    ours: Result = {}
    for result in results:
        if is_ours(result):
            ours = result
        elif "median_us" in result and "median_us" in ours and case_of(result) == case_of(ours):
            yield Pair(ours, result)


def best_peers(results: list[Result]) -> list[Pair]:
    best: dict[str, Pair] = {}
    for pair in pairs(results):
        case = case_of(pair.ours)
        if not pair.other.get("tuning") and (case not in best or pair.ratio < best[case].ratio):
            best[case] = pair
    return list(best.values())
