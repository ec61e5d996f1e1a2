"""Holds fresh counts against the recorded ones."""

from results import Result, case_of

# The slack is for other versions of nvcc. A negative one marks a count that must not fall.
SLACK = {
    "launches": 0,
    "longest_warp": 0.02,
    "dependent_trips": 0.02,
    "warp_instructions": 0.02,
    "bytes_moved": 0.01,
    "bank_conflicts": 0.02,
    "fewest_busy_blocks": -0.01,
}


def counts_of(result: Result) -> Result:
    busy = [kernel["blocks_with_mma"] for kernel in result["kernels"] if kernel["blocks_with_mma"]]
    return {**result, "fewest_busy_blocks": min(busy, default=0)}


def complaints(fresh: Result, recorded: Result | None) -> list[str]:
    if "launches" not in fresh:
        return [fresh["note"]]
    if not recorded or not {"longest_warp", "kernels"} <= recorded.keys():
        return ["no budget"]
    now, was = counts_of(fresh), counts_of(recorded)
    return [
        f"{name} went from {was[name]} to {now[name]}"
        for name, slack in SLACK.items()
        if (now[name] < was[name] * (1 + slack) if slack < 0 else now[name] > was[name] * (1 + slack))
    ]


def check(fresh: list[Result], recorded: list[Result]) -> bool:
    budgets = {(result["device"], case_of(result)): result for result in recorded}
    failed = 0
    for result in fresh:
        found = complaints(result, budgets.get((result["device"], case_of(result))))
        failed += bool(found)
        for complaint in found:
            print(f"  {complaint}: {result['device']} {case_of(result)}")
    if failed:
        print("If these counts are meant, run scripts/budgets --record.")
    print(f"{len(fresh) - failed} passed, {failed} failed")
    return bool(fresh) and not failed
