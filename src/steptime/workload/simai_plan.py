"""The parallel plan that a SimAI workload implies, and its rows' place in a pipeline."""

import itertools
import re
from collections import Counter

from steptime.errors import InvalidScenario
from steptime.study.training import Parallel
from steptime.workload.simai_file import DEGREE_KEYS, SimaiFile

# The rows that AICB writes once for a step, before and after its micro-batches.
ONCE_PER_STEP = re.compile(
    r"norm|layernorm|grad_\w+|moe_grad_norm\d|embedding_grads|cross_entropy\d|optimizer\d"
)


def plan_of(
    file: SimaiFile, given: Parallel, gpus: int, gpus_per_node: int
) -> tuple[Parallel, int]:
    """The plan, and the number of GPUs that it runs on."""
    needed = file.header.get("all_gpus", gpus)
    if needed > gpus:
        raise InvalidScenario(
            f"workload.simai: {file.path} is for {needed} GPUs, but the cluster has "
            f"{gpus}; use a larger cluster"
        )
    stated = {
        key: file.header[name]
        for name, key in DEGREE_KEYS.items()
        if name in file.header
    }
    for key in stated.keys() & given.model_fields_set:
        if getattr(given, key) != stated[key]:
            raise InvalidScenario(
                f"parallel.{key}: is {getattr(given, key)}, but {file.path} was written "
                f"for {stated[key]}; leave it out"
            )
    if "tp" not in stated.keys() | given.model_fields_set and file.policy.startswith(
        "HYBRID"
    ):
        stated["tp"] = min(gpus_per_node, needed)
    plan = given.model_copy(update=stated)
    if plan.pp == 1:
        if unused := sorted(given.model_fields_set & {"vpp", "schedule"}):
            raise InvalidScenario(
                f"parallel.{unused[0]}: {file.path} has no pipeline; leave it out"
            )
        return plan, needed
    if "pp_comm" not in file.header:
        raise InvalidScenario(
            f"{file.path}: line 1: a pipeline needs the bytes that cross a stage "
            "boundary; add `pp_comm:` to the header"
        )
    micro_batches = micro_batch_rows(file)
    if "vpp" not in given.model_fields_set and len(micro_batches) % plan.pp == 0:
        vpp = min(file.header.get("vpp", 1), len(micro_batches[0]))
        plan = plan.model_copy(update={"vpp": vpp})
    if plan.vpp > len(micro_batches[0]):
        raise InvalidScenario(
            f"parallel.vpp: is {plan.vpp}, but a micro-batch of {file.path} has only "
            f"{len(micro_batches[0])} rows; lower it"
        )
    if plan.traits.defers_weights:
        raise InvalidScenario(
            f"parallel.schedule: {plan.schedule} needs a model; use 1f1b or gpipe"
        )
    return plan, needed


def micro_batch_rows(file: SimaiFile) -> list[range]:
    """The rows of each micro-batch, which the generator has written out in turn."""
    count = file.header.get("ga", 1)
    repeated = [
        i for i, row in enumerate(file.rows) if not ONCE_PER_STEP.fullmatch(row.name)
    ]
    rows = range(repeated[0], repeated[-1] + 1) if repeated else range(len(file.rows))
    if len(rows) % count:
        raise InvalidScenario(
            f"{file.path}: line 1: the {len(rows)} rows of layers do not divide into "
            f"ga = {count} micro-batches; write them once for each, or correct ga"
        )
    size = len(rows) // count
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def chunk_rows(file: SimaiFile, rows: range, chunks: int) -> list[range]:
    """Cut a micro-batch into model chunks, between layers if its names show them."""
    names = [file.rows[row].name for row in rows]
    opening = next(
        (n for n, uses in Counter(names).items() if uses >= max(chunks, 2)), None
    )
    starts = [at for at, name in enumerate(names) if opening in (name, None)]
    cuts = [
        0,
        *(starts[len(starts) * k // chunks] for k in range(1, chunks)),
        len(rows),
    ]
    return [rows[start:stop] for start, stop in itertools.pairwise(cuts)]
