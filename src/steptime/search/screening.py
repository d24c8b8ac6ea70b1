"""For every plan of a space, bounds from below on its step time and its memory."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from steptime.arrays import Array
from steptime.search import parts
from steptime.search.pipelines import Layouts, layouts_of
from steptime.search.space import Space
from steptime.study.stages import Degrees, TransformerRun
from steptime.workload.builder import Op
from steptime.workload.data_parallel import DataParallel
from steptime.workload.delays import burst_stall_s, straggling
from steptime.workload.layers import Built, model_layers
from steptime.workload.modules import Module
from steptime.workload.operators import Operators
from steptime.workload.transformer_plan import count_micro_batches

Variant = tuple[str, bool, int]  # recompute, overlap_tp, zero


class Screener:
    """A plan is a frame of degrees, a micro-batch, a variant of the layers and a layout."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._layers: dict[tuple[Any, ...], tuple[dict[int, Module], Array]] = {}
        self._built: dict[tuple[Any, ...], Built] = defaultdict(dict)
        self._layouts: dict[tuple[int, int], Layouts | None] = {}
        self.splits: dict[tuple[int, ...] | None, int] = {None: 0}

    def screen(self) -> pl.DataFrame:
        """A row for each plan: its keys, `tokens`, `least_s` and `least_bytes`."""
        blocks = [
            block for frame in self.space.frames() for block in self._frame(*frame)
        ]
        if not blocks:
            return pl.DataFrame()
        columns = {
            name: np.concatenate([b[name] for b in blocks]) for name in blocks[0]
        }
        words = {
            name: pl.Series(self.space.values[name])
            for name in ("schedule", "recompute")
        }
        return pl.DataFrame(columns).with_columns(
            each.cast(pl.Enum(each))[columns[name]].alias(name)
            for name, each in words.items()
        )

    def _frame(
        self, frame: TransformerRun, degrees: Degrees
    ) -> Iterator[dict[str, Array]]:
        space, values = self.space, self.space.values
        prices = parts.Prices(space.network, degrees, space.is_packed)
        # Where a key has no effect, one value stands for all.
        overlaps = values["overlap_tp"] if degrees.tp > 1 else [False]
        zeros = [z for z in values["zero"] if z or not degrees.zero_shards]
        zeros = zeros[: None if degrees.dp * degrees.cp > 1 else 1]
        variants = list(itertools.product(values["recompute"], overlaps, zeros))
        states: dict[int, Array] = {}
        for micro_batch in values["micro_batch"] if zeros else ():
            run = space.run(frame, micro_batch=micro_batch, zero=zeros[-1])
            if not space.count_chunks(run, degrees):
                continue
            micro_batches = count_micro_batches(run, degrees)
            if (key := (degrees.pp, micro_batches)) not in self._layouts:
                self._layouts[key] = layouts_of(space, run, degrees)
            if (layouts := self._layouts[key]) is None:
                continue
            layers = [
                self._variant(run, degrees, prices, micro_batches, each)
                for each in variants
            ]
            for (_, _, zero), (modules, _) in zip(variants, layers, strict=True):
                if zero not in states:
                    own = DataParallel(Operators(space.run(run, zero=zero), degrees))
                    states[zero] = parts.state_costs(own, modules, prices)
            costs = np.array([each for _, each in layers])
            state = np.array([states[zero] for _, _, zero in variants])
            zero = np.array([zero for _, _, zero in variants])
            bounds = {
                "least_s": _least_s(run, degrees, prices, layouts, costs, state, zero),
                "least_bytes": _least_bytes(layouts, costs, state),
            }
            yield self._rows(run, degrees, variants, layouts, bounds)

    def _variant(
        self,
        run: TransformerRun,
        degrees: Degrees,
        prices: parts.Prices,
        micro_batches: int,
        variant: Variant,
    ) -> tuple[dict[int, Module], Array]:
        recompute, overlap_tp, zero = variant
        stack = run.training.stack
        # All that the layers' modules depend on, so that many plans share them.
        blocks = (
            *(degrees.tp, degrees.cp, run.training.micro_batch),
            *(recompute == "selective", overlap_tp),
            0 if stack.transformer_engine else max(zero, 1),
            (micro_batches > 1 or zero > 1)
            if stack.fused_accumulation
            else micro_batches,
        )
        is_tied = degrees.pp == 1 and run.model.tied_embeddings
        key = *blocks, degrees.ep, degrees.etp, is_tied, recompute
        if key not in self._layers:
            own = self.space.run(
                run, recompute=recompute, overlap_tp=overlap_tp, zero=zero
            )
            ops = Operators(own, degrees)
            modules = parts.by_kind(ops.model, model_layers(ops, self._built[blocks]))
            self._layers[key] = (
                modules,
                parts.layer_costs(ops, modules, prices, self.space.may_pair),
            )
        return self._layers[key]

    def _rows(
        self,
        run: TransformerRun,
        degrees: Degrees,
        variants: list[Variant],
        layouts: Layouts,
        bounds: dict[str, Array],
    ) -> dict[str, Array]:
        values, training = self.space.values, run.training
        sequences = (
            count_micro_batches(run, degrees) * training.micro_batch * degrees.dp
        )
        recompute, overlap_tp, zero = zip(*variants, strict=True)
        schedule, vpp, sizes = zip(*layouts.listed, strict=True)
        small = {
            **{key: getattr(degrees, key) for key in ("tp", "cp", "pp", "ep", "etp")},
            "micro_batch": training.micro_batch,
            "recompute": [[values["recompute"].index(each)] for each in recompute],
            "zero": np.c_[list(zero)],
            "schedule": [values["schedule"].index(each) for each in schedule],
            "vpp": vpp,
            "split": [self.splits.setdefault(each, len(self.splits)) for each in sizes],
        }
        columns = {name: np.array(each, np.int32) for name, each in small.items()}
        columns |= {
            "overlap_tp": np.c_[list(overlap_tp)],
            "tokens": np.array(sequences * training.seq_len),
        }
        flat = np.broadcast_arrays(*(columns | bounds).values())
        return dict(zip(columns | bounds, map(np.ravel, flat), strict=True))


def _least_s(
    run: TransformerRun,
    degrees: Degrees,
    prices: parts.Prices,
    layouts: Layouts,
    costs: Array,
    state: Array,
    zero: Array,
) -> Array:
    """Variant × layout. No step is shorter than any one stage's work, waits included."""
    plan = run.parallel
    stack = run.training.stack
    micro_batches = count_micro_batches(run, degrees)
    is_sharded, is_fetched = (zero >= 2)[:, None, None], (zero == 3)[:, None, None]

    def over(weights: Array, values: Array) -> Array:
        flat = values @ weights.reshape(-1, weights.shape[-1]).T
        return flat.reshape(len(values), *weights.shape[:-1])

    passes_s = np.einsum(
        "mk,pvkc->cpvm", layouts.makes, [costs[name] for name in parts.PASSES]
    )
    whole_s, compute_s, host_s, deferrable_s = passes_s
    forward_s, backward_s = np.maximum(
        whole_s + burst_stall_s(compute_s, host_s), host_s
    )
    busy_s = over(layouts.pace, compute_s.sum(axis=0))
    # Of a pair of passes, each computes while the other communicates.
    both_s, launching_s = compute_s.sum(axis=0), host_s.sum(axis=0)
    paired_s = costs["paired_s"] @ layouts.makes.T + burst_stall_s(both_s, launching_s)
    paired_s = over(layouts.pace, np.maximum(paired_s, launching_s))
    pace_s = over(layouts.pace, forward_s + backward_s)
    pace_s += layouts.woven * (paired_s - pace_s)
    sent_bytes = Operators(run, degrees).transfer_bytes
    hop = Op("", "", collective="send_recv", group="pp", size_bytes=sent_bytes)
    hop_s = prices.collective_s(hop) + stack.transfer_time
    pace_s += layouts.waits * hop_s

    update_s, gather_s, each_sum_s, sum_s = (
        over(layouts.held, state[name])
        for name in ("update_s", "gather_s", "each_sum_s", "sum_s")
    )
    # From ZeRO's stage 2 on, every micro-batch has such traffic.
    steady_s = (each_sum_s * is_sharded + 2 * gather_s * is_fetched) / (
        1 + layouts.is_mirrored[:, None]
    )
    pace_s = np.maximum(pace_s, steady_s) if plan.overlap_dp else pace_s + steady_s
    gather_s, sum_s = gather_s * ~is_fetched, sum_s - each_sum_s * is_sharded
    # The embedding is the first to be needed, and the last to be done.
    first_s, last_s = (state[name][:, :1, None] for name in ("gather_s", "sum_s"))
    lead_s, trail_s = over(layouts.lead, forward_s), over(layouts.trail, backward_s)
    is_split = (layouts.trail.sum(axis=(1, 2)) == 0) & (degrees.pp > 1)
    if plan.overlap_dp:
        gather_s -= layouts.window * over(layouts.pace, forward_s)
        sum_s -= layouts.window * over(layouts.pace, backward_s)
        is_open = ~layouts.is_staggered[:, None]
        ends_s = np.maximum(lead_s + first_s * is_open, gather_s * is_open)
        ends_s += np.maximum(trail_s + last_s * ~is_split[:, None], sum_s)
    else:
        ends_s = lead_s + np.maximum(trail_s, sum_s) + gather_s
    lag = straggling(run.processor.speed_spread, degrees.ranks // degrees.pp)
    stage_s = (
        micro_batches * (pace_s + lag * busy_s)
        + ends_s
        + layouts.hops * hop_s
        + update_s
    )
    # Nor is it shorter than the last micro-batch's way there and back.
    way_s = (forward_s + backward_s) @ layouts.chunks.T - deferrable_s[
        1
    ] @ layouts.chunks.T * is_split
    slowest_s = (forward_s[:, None] * (layouts.chunks > 0)).max(axis=2)
    way_s += slowest_s * (micro_batches / (1 + layouts.is_mirrored) - 1)
    way_s += 2 * (layouts.chunks.sum(axis=1) - 1) * hop_s * (degrees.pp > 1)
    return (
        np.maximum(stage_s.max(axis=2), way_s + update_s[:, :, 0])
        + run.training.input_time
    )


def _least_bytes(layouts: Layouts, costs: Array, state: Array) -> Array:
    held = layouts.held.reshape(-1, parts.KINDS)
    spare = np.max(
        [np.outer(state["spare"][:, k], held[:, k] > 0) for k in range(parts.KINDS)], 0
    )
    resident = state["resident"] @ held.T + spare
    sizes = np.hstack([costs[name] for name in ("saved", "deferred", "workspace")])
    fullest = resident[:, layouts.moment_stage] + sizes @ layouts.moments.T
    stages = layouts.held.shape[1]
    first = np.flatnonzero(np.diff(layouts.moment_stage // stages, prepend=-1))
    by_stage = resident.reshape(len(costs), -1, stages).max(axis=2)
    return np.maximum(np.maximum.reduceat(fullest, first, axis=1), by_stage)
