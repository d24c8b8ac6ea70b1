"""What the Snakefile asks: which jobs do these studies need, and where are their files?

The results that the store lacks are dealt into a few shards for each stage. A shard's job
reads a list of them, fills the store, and leaves a manifest of those that failed.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steptime.errors import BAD_INPUT_STATUS, InputError
from steptime.files.plain import stem_of
from steptime.pipeline import usage
from steptime.pipeline.configuration import (
    Configuration,
    current_plan,
    plan_path,
    read_config,
)
from steptime.pipeline.progress import Progress, describe_work
from steptime.pipeline.publishing import claim, is_published
from steptime.pipeline.records import WORK, Cost, Recipe, Shard, StudyPlan, save
from steptime.pipeline.store import Store
from steptime.sources import code_digest, digest

# In order. Each of these has a rule, and the jobs of the outputs compute the rest.
SHARDED = ["topology", "groups", "program", "flows", "simulate", "metrics"]
SHARDED += ["search", "analyze"]
KERNELS = code_digest("steptime.simulation.simulate")


@dataclass(frozen=True)
class Jobs:
    studies: list[str] = field(default_factory=list)
    manifests: list[str] = field(default_factory=list)
    # The manifests that each shard, and each study, must wait for.
    parents: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    progress: Progress | None = None

    @property
    def compiled(self) -> str:
        """The mark that the kernels have been compiled. No two runs write one file."""
        return str(WORK / "compiled" / digest(KERNELS, *self.studies))

    def before(self, target: str) -> list[str]:
        return self.parents[target]

    def watch(self) -> None:
        if self.progress:
            self.progress.start()


def plan_or_exit(config: Mapping[str, Any], folder: Path, is_main: bool) -> Jobs:
    """Plan the studies that Snakemake's config names, with paths from `folder`.

    A job on a cluster reads the Snakefile again, but needs only its own rule.
    """
    if not is_main:
        return Jobs()
    try:
        configuration = read_config(config, folder)
        for name in sorted(stem_of(path) for path in configuration.studies):
            claim(name)
        return plan_jobs(configuration)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT_STATUS)


def plan_jobs(config: Configuration) -> Jobs:
    plans = [current_plan(path, config) for path in config.studies]
    store = Store(config.store)
    missing = {plan.name: _missing(plan, store) for plan in plans}
    for plan in plans:
        print(describe_work(plan, missing[plan.name]), file=sys.stderr)
        if missing[plan.name] or not (
            usage.is_whole(plan, store) and is_published(plan.name)
        ):
            plan_path(plan.name).touch()
    pending = {key: plan for plan in plans for key in missing[plan.name]}
    jobs = Jobs([plan.name for plan in plans], progress=Progress(store, pending))
    manifests: dict[str, str] = {}
    for stage in SHARDED:
        keys = [
            key for key, plan in pending.items() if plan.recipes[key].stage == stage
        ]
        for shard in _dealt(keys, pending, config.shards):
            manifest = WORK / stage / f"{digest(*jobs.studies, *shard.keys)}.done"
            save(manifest.with_suffix(".json"), shard)
            manifest.unlink(missing_ok=True)
            needed = {manifests[key] for key in shard.recipes if key in manifests}
            jobs.parents[manifest.stem] = sorted(needed)
            if stage in ("simulate", "search") or (
                stage == "metrics" and shard.unstored
            ):
                jobs.parents[manifest.stem].append(jobs.compiled)
            jobs.manifests.append(str(manifest))
            manifests |= dict.fromkeys(shard.keys, str(manifest))
    for name, keys in missing.items():
        awaited = sorted({manifests[key] for key in keys})
        # A job on a cluster does not plan, so it is told which these are in a file.
        save(plan_path(name).with_suffix(".shards"), awaited)
        jobs.parents[f"study {name}"] = awaited
    return jobs


def _missing(plan: StudyPlan, store: Store) -> list[str]:
    return [
        key
        for key, recipe in plan.recipes.items()
        if recipe.stage not in plan.unstored and not store.has(recipe.stage, key)
    ]


def _dealt(
    keys: list[str], plans: dict[str, StudyPlan], most: int | None
) -> list[Shard]:
    """Shards of like cost. Results with the same parents stay together."""
    costs = {key: plans[key].cost_with_unstored(key) for key in keys}
    total_s, dealt_s = sum(cost.cpu_s for cost in costs.values()), 0.0
    # A job takes a second to start, so more work is worth more jobs, and longer ones.
    count, shards = most or math.ceil(math.sqrt(total_s) / 2), {}
    for key in sorted(keys, key=lambda key: (plans[key].recipes[key].parents[1:], key)):
        plan, at = plans[key], int(dealt_s / total_s * count)
        if at not in shards:
            shards[at] = Shard(Cost(0, 0), plan.store, [], {}, [])
        shard, cost = shards[at], costs[key]
        shard.keys.append(key)
        _add_recipes(key, plan.recipes, shard.recipes)
        shard.unstored = sorted({*shard.unstored, *plan.unstored})
        shard.cost = Cost(
            shard.cost.cpu_s + cost.cpu_s,
            max(shard.cost.memory_bytes, cost.memory_bytes),
        )
        dealt_s += cost.cpu_s
    return list(shards.values())


def _add_recipes(key: str, known: dict[str, Recipe], found: dict[str, Recipe]) -> None:
    if key not in found:
        found[key] = known[key]._replace(resolved="")
        for parent in known[key].parents:
            _add_recipes(parent, known, found)
