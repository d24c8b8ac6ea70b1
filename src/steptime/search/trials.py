"""Simulating the plans that screening cannot rule out, the most promising first."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from steptime.arrays import Array
from steptime.errors import InputError, InvalidScenario
from steptime.memory import needed_bytes
from steptime.pipeline.costs import costs_of
from steptime.pipeline.local import run_scenario
from steptime.pipeline.planning import PlannedScenario, plan_variant, reason_of
from steptime.search.excess import Excess
from steptime.search.launching import is_launchable
from steptime.search.screening import Screener
from steptime.search.space import Space
from steptime.study.searching import SEARCHED

# A plan whose bound is not this much better than the best is not worth simulating.
TOLERANCE = 0.005
# In estimated CPU seconds, unless the study counts its simulations.
BUDGET_S, LEAST_S = 16, 0.05
MOST_CANDIDATES = 200_000
PROGRESS_EVERY_S = 2

Line = dict[str, Any]


class Trials:
    def __init__(self, space: Space, given: dict[str, Any], folder: Path) -> None:
        self.space, self.given, self.folder = space, given, folder
        self._told_s = time.monotonic()
        screener = Screener(space)
        plans = screener.screen()
        if plans.is_empty():
            reasons = (
                ". ".join(list(space.reasons.values())[::-1][:3]) or "its keys clash"
            )
            raise InvalidScenario(
                f"search: no plan can exist. Of those tried: {reasons}"
            )
        self.splits, self.count = list(screener.splits), len(plans)
        self.unlaunchable = plans.clear()
        if space.search.launchable:
            launchable = is_launchable(plans, space)
            self.unlaunchable, plans = (
                plans.filter(~launchable),
                plans.filter(launchable),
            )
            if plans.is_empty():
                mend = "leave schedule and zero to the search"
                raise InvalidScenario(
                    f"search.launchable: no such plan can exist; {mend}"
                )
        plans = plans.with_columns(
            least_s_per_token=pl.col("least_s") / pl.col("tokens"),
            may_fit=needed_bytes(plans["least_bytes"].to_numpy())
            <= space.base.processor.memory,
        )
        self.too_large = plans.filter(~pl.col("may_fit")).sort(
            "least_bytes", maintain_order=True
        )
        self.plans = plans.filter("may_fit").sort(
            "least_s_per_token", maintain_order=True
        )
        self.least = self.plans["least_s_per_token"].to_numpy()
        self.lines: dict[int, Line] = {}  # by row of `plans`
        keys = pl.col(*SEARCHED, "split").to_physical().cast(pl.Int32)
        head = self.plans.head(MOST_CANDIDATES)
        self._least_bytes = head["least_bytes"].to_numpy()
        numbered = head.select(keys).to_numpy()
        self._excess = Excess(numbered)
        self._is_open = np.ones(len(self.plans), bool)
        self.tell(
            f"screened {self.count:,} plans, of which {len(self.plans):,} may fit"
        )

    def changes(self, plan: dict[str, Any]) -> dict[str, Any]:
        """The dotted keys that turn the study into this plan."""
        space = self.space
        keys = [
            key for key in SEARCHED if space.model.experts or key not in ("ep", "etp")
        ]
        changes = {
            f"{SEARCHED[key]}.{key}": plan[key] for key in keys if space.is_free(key)
        }
        if space.is_free("layers_per_chunk") and plan["split"]:
            changes["parallel.layers_per_chunk"] = list(
                self.splits[plan["split"]] or ()
            )
        return changes

    def simulate(self, plan: dict[str, Any]) -> Line:
        """Its figures, `changes` and `cost_s`; or the `reason` that it has none."""
        line = {"changes": (changes := self.changes(plan)), "cost_s": 0.0}
        try:
            scenario = plan_variant(self.given, self.folder, changes).up_to("metrics")
            line["cost_s"] = _cost_s(scenario)
            summary = run_scenario(scenario)["summary"].row(0, named=True)
        except InputError as error:
            return line | {"reason": reason_of(error), "fits": False}
        return line | summary | {"reason": None}

    def best_s_per_token(self, among: Array | bool = True) -> float:
        chosen = np.broadcast_to(among, len(self.plans))
        rates = (
            line["tokens_per_s"]
            for row, line in self.lines.items()
            if line["fits"] and chosen[row]
        )
        return 1 / max(rates, default=1e-300)

    def contenders(self, among: Array | bool = True, rank: int = 1) -> Array:
        """The plans that could still be among the best `rank`."""
        rates = sorted(
            line["tokens_per_s"] for line in self.lines.values() if line["fits"]
        )
        bar = self.best_s_per_token(among)
        if rank > 1:
            bar = 1 / rates[-rank] if len(rates) >= rank else np.inf
        return np.flatnonzero(
            self._is_open & among & (self.least < bar / (1 + TOLERANCE))
        )

    def pursue(
        self, among: Array | bool, share: float, rank: int = 1
    ) -> Iterator[Line]:
        """Simulate contenders, for this share of the search's budget but at least once.

        Its seconds are estimates and not the clock's, so that a search can be repeated.
        """
        spent, most = 0.0, self.space.search.simulations
        while spent <= share and len(rows := self.contenders(among, rank)):
            if len(self.lines) == most:
                return
            row = self._most_promising(rows)
            line = self.attempt(int(row))
            spent += 1 / most if most else max(line["cost_s"], LEAST_S) / BUDGET_S
            self.tell(
                f"simulated {len(self.lines)} plans; {len(rows) - 1:,} more are in question"
            )
            yield line

    def _most_promising(self, rows: Array) -> int:
        if not len(known := rows[rows < MOST_CANDIDATES]):
            return rows[0]
        slower, larger = self._excess.ratios(known)
        needed = needed_bytes(self._least_bytes[known] * larger)
        is_doubtful = needed > self.space.base.processor.memory
        return known[
            np.argmin(self.least[known] * slower * np.where(is_doubtful, 1.1, 1))
        ]

    def attempt(self, row: int) -> Line:
        line = self.lines[row] = self.simulate(self.plans.row(row, named=True))
        self._is_open[row] = False
        if row < MOST_CANDIDATES and line["reason"]:
            self._excess.learn(row, [2, 1])
        elif row < MOST_CANDIDATES:
            found = 1 / line["tokens_per_s"], line["peak_memory_bytes"]
            self._excess.learn(
                row, np.divide(found, [self.least[row], self._least_bytes[row]])
            )
        return line

    def tell(self, news: str) -> None:
        if time.monotonic() - self._told_s > PROGRESS_EVERY_S:
            self._told_s = time.monotonic()
            print(
                f"searching {self.space.gpus:,} GPUs: {news}",
                file=sys.stderr,
                flush=True,
            )


def _cost_s(scenario: PlannedScenario) -> float:
    costs = {} if scenario.reason else costs_of(scenario)
    return sum(cost.cpu_s for cost in costs.values())
