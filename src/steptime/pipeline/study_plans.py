"""A study's plan, in the form in which the workflow keeps it."""

import json
from pathlib import Path
from typing import Any

from steptime.files.plain import stem_of
from steptime.files.versions import content_digest, watching
from steptime.pipeline.building import recipes_of
from steptime.pipeline.costs import costs_of
from steptime.pipeline.planning import plan_measured, plan_scenarios
from steptime.pipeline.records import DETAILED, Cost, Entry, StudyPlan
from steptime.sources import package_digest
from steptime.study.reader import Study, parse_overrides, read_whole_study

# Spans are most of the store. In a larger study they are recomputed where they are needed.
MOST_STORED_RUNS = 200
# What the jobs of a study's outputs spend on each row, and on simulating its advice.
ROW, RUNS_PER_WHAT_IF = Cost(0.005, 50e3), 15


def plan_file(path: Path, assignments: list[str], store: Path) -> StudyPlan:
    with watching() as paths:
        study = read_whole_study(path, parse_overrides(assignments))
    return plan_whole(path, study, paths, store)


def plan_whole(path: Path, study: Study, inputs: set[Path], store: Path) -> StudyPlan:
    plan = StudyPlan(
        cost=Cost(0, 0),
        name=stem_of(path),
        path=str(path.absolute()),
        folder=str(path.parent.absolute()),
        store=str(store),
        code=package_digest(),
        inputs={str(each): content_digest(each) for each in sorted(inputs)},
        detail=list(study.report.detail),
        baselines=study.baselines,
        what_ifs=None if study.report.what_if is False else study.what_ifs,
        looks=json.dumps(
            study.report.model_dump(exclude_defaults=True).get("figures", {})
        ),
        entries=[],
        recipes={},
        costs={},
        unstored=["simulate"] * (len(study.scenarios) > MOST_STORED_RUNS),
    )
    planned = plan_scenarios(str(path), study.scenarios)
    planned += [plan_measured(*each) for each in study.measured.items()]
    givens: list[dict[str, Any] | None] = [each.given for each in study.scenarios]
    for scenario, given in zip(
        planned, givens + [None] * len(study.measured), strict=True
    ):
        scenario = scenario.up_to("metrics")
        plan.entries.append(
            Entry(
                scenario.name,
                scenario.origin,
                scenario.varied,
                scenario.reason,
                scenario.keys,
                given,
            )
        )
        added = recipes_of(scenario, plan.recipes)
        plan.recipes |= added
        plan.costs |= costs_of(scenario) if added else {}
    cpu_s, memory_bytes = map(max, zip(*plan.costs.values(), strict=True))
    tried = (RUNS_PER_WHAT_IF + len(study.what_ifs)) * (1 + len(plan.detail))
    runs = min(len(planned), DETAILED) + tried
    plan.cost = Cost(
        runs * cpu_s + len(planned) * ROW.cpu_s,
        memory_bytes + len(planned) * ROW.memory_bytes,
    )
    return plan
