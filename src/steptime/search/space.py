"""The plans that a search chooses between."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from steptime.cluster.survey import survey
from steptime.errors import InvalidScenario
from steptime.parallel.degrees import fit_degrees
from steptime.pipeline.resolve_jobs import transformer_run
from steptime.schedules import SCHEDULES
from steptime.study.conditions import Placement
from steptime.study.scenario import Scenario
from steptime.study.searching import SEARCHED, PlanSearch
from steptime.study.stages import Degrees, TransformerRun
from steptime.workload.architecture import architecture_of
from steptime.workload.transformer_plan import chunk_sizes, pipeline_of

# Unless the study says otherwise. Tokens are those of a micro-batch, and of a CP shard.
MOST_TOKENS, LEAST_TOKENS, MOST_CHUNKS = 2**15, 2048, 8


class Layout(NamedTuple):
    """How the layers are dealt to a pipeline, and in what order it works."""

    schedule: str
    vpp: int
    layers_per_chunk: tuple[int, ...] | None


@dataclass
class Space:
    scenario: Scenario
    search: PlanSearch
    # Choices that cannot exist: how many under each key, and the first one's reason.
    refused: Counter[str] = field(default_factory=Counter)
    reasons: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        scenario, cluster = self.scenario, survey(self.scenario.cluster)
        self.base = transformer_run(scenario, cluster)
        self.model = architecture_of(self.base.model)
        self.network = cluster.interconnect
        self.gpus, self.cluster_gpus = scenario.gpus or cluster.gpus, cluster.gpus
        self.gpus_per_node = cluster.gpus_per_node
        self.is_packed = scenario.placement == Placement()
        self.values = {key: self._values(key) for key in SEARCHED}
        self.may_pair = any(
            SCHEDULES[name].is_mirrored for name in self.values["schedule"]
        )

    def is_free(self, key: str) -> bool:
        section = getattr(self.scenario, SEARCHED.get(key, "parallel"))
        return key not in section.model_fields_set

    def _values(self, key: str) -> list[Any]:
        model, training = self.model, self.base.training
        if not self.is_free(key):
            return [getattr(getattr(self.scenario, SEARCHED[key]), key)]
        usual: dict[str, list[Any]] = {
            "tp": _divisors(self.gpus, max(self.network.domain, 8)),
            "cp": _divisors(self.gpus, max(training.seq_len // LEAST_TOKENS, 1)),
            "pp": _divisors(self.gpus, model.layers),
            "ep": _divisors(math.gcd(model.experts or 1, self.gpus), self.gpus),
            "etp": [None, 1] if model.experts else [None],
            "vpp": list(range(1, MOST_CHUNKS + 1)),
            # One that holds all is never faster than 1F1B, and never smaller.
            "schedule": [
                name for name, each in SCHEDULES.items() if not each.holds_all
            ],
            # The stacks from before sequence parallelism have no FSDP.
            "zero": [0, 1]
            if "sequence_parallel" in training.stack.defaults
            else [0, 1, 2, 3],
            "overlap_tp": [
                training.stack.transformer_engine
                and self.base.parallel.sequence_parallel
            ],
            "micro_batch": _divisors(
                training.global_batch or 2**10, max(MOST_TOKENS // training.seq_len, 2)
            ),
            "recompute": ["none", "selective", "full"],
        }
        return self.search.over.get(key, usual[key])

    def run(self, run: TransformerRun | None = None, **values: Any) -> TransformerRun:
        """The run with these values of searched keys."""
        run, changed = run or self.base, {}
        for name in ("parallel", "training"):
            own = {
                k: v for k, v in values.items() if SEARCHED.get(k, "parallel") == name
            }
            if own:
                changed[name] = getattr(run, name).model_copy(update=own)
        return run.model_copy(update=changed)

    def frames(self) -> Iterator[tuple[TransformerRun, Degrees]]:
        """Each choice of degrees that fits the GPUs."""
        keys, seen = ["tp", "cp", "pp", "ep", "etp"], set()
        for values in itertools.product(*(self.values[key] for key in keys)):
            plain = Layout("1f1b", 1, None)._asdict()
            run = self.run(**dict(zip(keys, values, strict=True)), **plain)
            try:
                degrees = fit_degrees(run.parallel, self.gpus)
            except InvalidScenario as error:
                self.refuse(error)
                continue
            if degrees not in seen:
                seen.add(degrees)
                yield run, degrees

    def layouts(self, run: TransformerRun, degrees: Degrees) -> Iterator[Layout]:
        given = self.scenario.parallel.layers_per_chunk
        schedules, vpps = self.values["schedule"], self.values["vpp"]
        if (
            degrees.pp == 1
            and self.values["pp"][1:]
            and ("1f1b" not in schedules or 1 not in vpps)
        ):
            return  # The study asks for a pipeline.
        if degrees.pp == 1:  # There is then nothing to choose.
            schedules, vpps = schedules[:1], vpps[:1]
        for schedule, vpp in itertools.product(schedules, vpps):
            if SCHEDULES[schedule].chunks_per_stage and vpp > min(vpps):
                continue
            layout = Layout(schedule, vpp, given)
            if chunks := self.count_chunks(self.run(run, **layout._asdict()), degrees):
                yield layout
                if (
                    not given
                    and degrees.pp > 1
                    and (sizes := self._balanced(run, chunks))
                ):
                    yield layout._replace(layers_per_chunk=sizes)

    def count_chunks(self, run: TransformerRun, degrees: Degrees) -> int:
        """0, if the plan cannot exist."""
        try:
            return pipeline_of(run, degrees).chunks
        except ValueError as error:
            self.refuse(error)
            return 0

    def refuse(self, error: ValueError) -> None:
        key = str(error).partition(":")[0] if ": " in str(error) else "size"
        self.refused[key] += 1
        self.reasons.setdefault(key, str(error))

    def _balanced(self, run: TransformerRun, chunks: int) -> tuple[int, ...] | None:
        """The split that counts the loss as the layers that it is worth, if it differs."""
        model, seq_len = self.model, run.training.seq_len
        head_flops = 6 * model.vocab * model.hidden * (1 + model.mtp_layers)
        layers = model.layers + model.mtp_layers
        layer_flops = (model.flops_per_token(seq_len) - head_flops) / layers
        worth = min(
            math.ceil(head_flops / layer_flops) + model.mtp_layers, model.layers
        )
        size, extra = divmod(model.layers + worth, chunks)
        # Spare layers go where the last chunk leaves room, or else after the first.
        sizes = [size + (chunks - extra <= at) for at in range(chunks)]
        sizes[-1] -= worth
        for at in range(-min(sizes[-1], 0)):
            sizes[at % (chunks - 1)] -= 1
        sizes[-1] = max(sizes[-1], 0)
        is_possible = sizes[0] >= 0 and min(sizes[1:-1], default=1) > 0
        is_new = sizes != chunk_sizes(run, chunks)
        return tuple(sizes) if is_possible and is_new else None


def _divisors(number: int, most: int) -> list[int]:
    return [each for each in range(1, min(number, most) + 1) if number % each == 0]
