"""The search stage: the best plans for a scenario, and what became of the others."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from steptime.analysis.metrics import SUMMARY
from steptime.arrays import Array
from steptime.errors import InvalidScenario
from steptime.files.yaml import yaml_text
from steptime.memory import needed_bytes
from steptime.output import formats
from steptime.search.deadline import fewest_gpus
from steptime.search.launching import flags_for, is_launchable
from steptime.search.space import Space
from steptime.search.trials import Line, Trials
from steptime.settings.dotted import with_values
from steptime.study.reader import expand_study
from steptime.study.reporting import Source
from steptime.study.searching import plan_title
from steptime.tables import Tables, from_rows, schema

PLANS = schema(changes=pl.String, is_on_front=pl.Boolean, **SUMMARY)
FALLEN = schema(reason=pl.String, plans=pl.Int64, example=pl.String)
SEARCHES = schema(
    plans=pl.Int64,
    simulated=pl.Int64,
    note=pl.String,
    megatron=pl.String,
    study=pl.String,
)
# Of the budget: for the best plan, the best that can be launched, and the runners-up.
BEST_SHARE, LAUNCHABLE_SHARE, OTHERS_SHARE = 0.55, 0.3, 0.1
FRONT_POINTS, NEAREST_TRIED = 3, 3


def search_plans(source: Source, _: Tables) -> Tables:
    folder = Path(source.folder)
    (named,) = expand_study("study", source.given, folder, {})
    assert named.search
    given = {key: value for key, value in source.given.items() if key != "search"}
    search, space = named.search, Space(named.scenario, named.search)
    trials = Trials(space, given, folder)
    list(trials.pursue(True, BEST_SHARE))
    if fitting := _fitting(trials):
        launchable = is_launchable(trials.plans, space)
        list(trials.pursue(launchable, LAUNCHABLE_SHARE))
        _trace_front(trials)
        list(trials.pursue(True, OTHERS_SHARE, rank=search.keep))
        fitting = _fitting(trials)
        front = _front(fitting)
        launched = [line for row, line in trials.lines.items() if launchable[row]]
        launched = [line for line in fitting if line in launched][:1]
        shown = [
            x
            for at, x in enumerate(fitting)
            if at < search.keep or x in front + launched
        ]
        notes = [_certainty(trials, True), *_launching(fitting[0], launched)]
        if launched and launched[0] is not fitting[0]:
            notes += ["Among those:", _certainty(trials, launchable)]
    else:
        shown, front, launched = [_nearest(trials)], [], []
        notes = [_shortfall(shown[0], space)]
    flags = None
    if launched:
        flags, left_out = flags_for(given, folder, launched[0]["changes"])
        notes += [f"The flags leave out {', '.join(left_out)}."] if left_out else []
    if search.deadline:
        notes.append(fewest_gpus(space, given, folder, shown[0]))
    about = {
        "plans": trials.count,
        "simulated": len(trials.lines),
        "note": " ".join(notes),
        "megatron": flags,
    }
    if fitting:
        about["study"] = yaml_text(with_values(given, fitting[0]["changes"]))
    rows = (
        x | {"changes": json.dumps(x["changes"]), "is_on_front": x in front}
        for x in shown
    )
    return {
        "plans": from_rows(PLANS, rows),
        "fallen": from_rows(
            FALLEN, (row for row in _fallen(trials, shown) if row["plans"])
        ),
        "searches": from_rows(SEARCHES, [about]),
    }


def _fitting(trials: Trials) -> list[Line]:
    lines = (line for line in trials.lines.values() if line["fits"])
    return sorted(
        lines, key=lambda line: (-line["tokens_per_s"], line["peak_memory_bytes"])
    )


def _front(fitting: list[Line]) -> list[Line]:
    """Those that no faster plan matches for memory."""
    sizes = np.array([line["peak_memory_bytes"] for line in fitting])
    least_before = np.append(np.inf, np.minimum.accumulate(sizes)[:-1])
    return [
        line
        for line, is_less in zip(fitting, sizes < least_before, strict=True)
        if is_less
    ]


def _trace_front(trials: Trials) -> None:
    """Try the most promising plan under each of a few lower limits on memory."""
    sizes = trials.plans["least_bytes"].to_numpy()
    useful = trials.least < 2 * trials.best_s_per_token()
    most_bytes = _fitting(trials)[0]["peak_memory_bytes"]
    for limit_bytes in np.linspace(most_bytes, sizes[useful].min(), FRONT_POINTS + 2)[
        1:-1
    ]:
        list(trials.pursue(useful & (sizes <= limit_bytes), 0))


def _nearest(trials: Trials) -> Line:
    smallest = trials.too_large.head(NEAREST_TRIED).iter_rows(named=True)
    lines = [*trials.lines.values(), *map(trials.simulate, smallest)]
    if not (timed := [line for line in lines if not line["reason"]]):
        raise InvalidScenario(lines[0]["reason"])
    return min(timed, key=lambda line: line["peak_memory_bytes"])


def _shortfall(nearest: Line, space: Space) -> str:
    needed = needed_bytes(nearest["peak_memory_bytes"])
    memory = space.base.processor.memory
    return (
        f"No plan fits. The nearest ({plan_title(nearest['changes'])}) needs "
        f"{formats.size(needed)} "
        f"on its fullest GPU, which is {formats.size(needed - memory)} too much; use more "
        "GPUs, or leave more keys to the search."
    )


def _certainty(trials: Trials, among: Array | bool) -> str:
    if not len(left := trials.contenders(among)):
        return "No other plan can be more than 0.5% faster."
    gap = trials.best_s_per_token(among) / trials.least[left[0]] - 1
    return (
        f"By their bounds, {len(left):,} untried plans could be up to {gap:.1%} faster; "
        "search.simulations tries more."
    )


def _launching(best: Line, launched: list[Line]) -> Iterator[str]:
    if not launched:
        yield "Megatron-LM can launch none of the plans tried."
    elif launched[0] is not best:
        loss = 1 - launched[0]["tokens_per_s"] / best["tokens_per_s"]
        yield (
            f"Megatron-LM cannot launch the best plan. The flags are for the best "
            f"tried that it can, which has {loss:.1%} less throughput "
            f"({plan_title(launched[0]['changes'])})."
        )


def _fallen(trials: Trials, shown: list[Line]) -> Iterator[dict[str, Any]]:
    def row(reason: str, plans: pl.DataFrame) -> dict[str, Any]:
        examples = (
            plan_title(trials.changes(each)) for each in plans.head(1).to_dicts()
        )
        return {"reason": reason, "plans": len(plans), "example": next(examples, None)}

    space, lines = trials.space, trials.lines
    for key, count in space.refused.most_common():
        yield {
            "reason": f"cannot exist ({key})",
            "plans": count,
            "example": space.reasons[key],
        }
    yield row("Megatron-LM cannot launch it", trials.unlaunchable)
    yield row("too large, by the bound on memory", trials.too_large)
    left = trials.contenders()
    ruled_out = np.setdiff1d(np.arange(len(trials.plans)), [*left, *lines])
    yield row("too slow, by the bound on time", trials.plans[ruled_out])
    yield row("not tried, for want of time", trials.plans[left])
    fates: dict[str, list[int]] = defaultdict(list)
    for at, line in lines.items():
        fate = (
            "refused" if line["reason"] else "slower" if line["fits"] else "too large"
        )
        fates[fate] += [at] * (line not in shown)
    for fate, rows in fates.items():
        yield row(f"{fate}, in simulation", trials.plans[np.array(rows, int)])
