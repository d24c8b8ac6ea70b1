"""Telling the user how much there is to do, and how far it has got."""

import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from steptime.pipeline.records import StudyPlan
from steptime.pipeline.store import Store

EVERY_S = 10
LAST_STAGES = ("metrics", "analyze", "search")


def describe_work(plan: StudyPlan, missing: list[str]) -> str:
    lacking = set(missing)
    states = Counter(
        "invalid"
        if entry.reason
        else "reused"
        if lacking.isdisjoint(entry.keys.values())
        else "to compute"
        for entry in plan.entries
    )
    counts = ", ".join(
        f"{states[s]:,} {s}" for s in ("to compute", "reused", "invalid")
    )
    return f"{plan.name}: {len(plan.entries):,} scenarios: {counts}"


@dataclass(frozen=True)
class Progress:
    """It watches the store, since the jobs may run on other machines."""

    store: Store
    pending: dict[str, StudyPlan]  # by key

    def start(self) -> None:
        threading.Thread(target=self._report, daemon=True).start()

    def _report(self) -> None:
        start_s = time.monotonic()
        while True:
            time.sleep(EVERY_S)
            if not (line := self.line(time.monotonic() - start_s)):
                return
            print(line, file=sys.stderr, flush=True)

    def line(self, elapsed_s: float) -> str | None:
        stages = {key: plan.recipes[key].stage for key, plan in self.pending.items()}
        stored = {
            path.name
            for stage in set(stages.values())
            for path in (self.store.root / stage).glob("*")
        }
        if not (left := stages.keys() - stored):
            return None
        last = {key for key, stage in stages.items() if stage in LAST_STAGES}
        line = f"progress: {len(last - left):,} of {len(last):,} scenarios"
        total_s, left_s = (
            sum(self.pending[key].cost_with_unstored(key).cpu_s for key in keys)
            for keys in (stages, left)
        )
        if len(left) == len(stages):
            return line
        remaining = timedelta(seconds=round(elapsed_s * left_s / (total_s - left_s)))
        return f"{line}, {1 - left_s / total_s:.0%} of the work, about {remaining} left"
