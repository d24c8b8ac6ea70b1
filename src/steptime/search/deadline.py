"""The fewest GPUs on which some plan meets a deadline."""

import itertools
from pathlib import Path
from typing import Any

from steptime import limits
from steptime.analysis.budget import DAY_S
from steptime.errors import InputError
from steptime.output import formats
from steptime.search.space import Space
from steptime.search.trials import Line, Trials
from steptime.settings.dotted import with_values
from steptime.study.reader import expand_study
from steptime.study.searching import plan_title

EACH_SIZE_SHARE = 0.25
# Clusters of these many nodes, times a power of two, have degrees to choose from.
NODE_COUNTS = (2, 3)
MOST_GROWTH = 16


def fewest_gpus(space: Space, given: dict[str, Any], folder: Path, known: Line) -> str:
    """With a budget the deadline is the whole run's, and otherwise one step's.

    Faults name ranks and links of the study's own cluster, so they are left out.
    """
    deadline_s, cluster = space.search.deadline or 0, space.scenario.cluster
    has_budget = space.scenario.budget is not None

    def time_s(line: Line) -> float:
        return line["days"] * DAY_S if has_budget else line["step_time_s"]

    def show(seconds: float) -> str:
        return (
            f"{seconds / DAY_S:,.1f} days" if has_budget else formats.duration(seconds)
        )

    # No GPU works faster than its peak, which in fp8 is twice what MFU counts.
    peak = 2 if space.base.training.precision.endswith("fp8") else 1
    least = space.gpus * time_s(known) / deadline_s * known["mfu"] / peak
    if space.base.training.micro_batches and not has_budget:
        # The batch then shrinks too.
        least = 0
    is_resizable = not (cluster.simai_topology or cluster.links or space.scenario.gpus)
    key = "cluster.gpus" if is_resizable else "gpus"
    most = (
        min(MOST_GROWTH * max(space.gpus, least), limits.GPUS // 8)
        if is_resizable
        else space.cluster_gpus
    )
    nodes = {1, *(count << power for count in NODE_COUNTS for power in range(20))}
    sizes = {space.gpus, *(count * space.gpus_per_node for count in nodes)}
    for gpus in sorted(size for size in sizes if least <= size <= most):
        resized = with_values(given, {key: gpus, "faults": None})
        try:
            scenario = expand_study("study", resized, folder, {})[0].scenario
            trials = Trials(Space(scenario, space.search), resized, folder)
        except InputError:
            continue
        if budget := space.scenario.budget:
            least_s = trials.least * budget.tokens
        else:
            least_s = trials.plans["least_s"].to_numpy()
        own = [known] * (gpus == space.gpus and not space.scenario.faults)
        for line in itertools.chain(
            own, trials.pursue(least_s <= deadline_s, EACH_SIZE_SHARE)
        ):
            if line["fits"] and time_s(line) <= deadline_s:
                return (
                    f"The fewest GPUs that meet the deadline of {show(deadline_s)} are "
                    f"{gpus:,}, which take {show(time_s(line))} "
                    f"({plan_title(line['changes'])})."
                )
    return (
        f"No plan on up to {most:,.0f} GPUs meets the deadline of {show(deadline_s)}."
    )
