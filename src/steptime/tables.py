"""The schema of every table that passes between stages.

Times are seconds and sizes are bytes. An id that is also the row's number (`op`,
`rank`, `node`, `link`, `call`, `party`, `graph`) counts from 0 with no gaps.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias, get_args

import numpy as np
import polars as pl
from polars import Boolean, Float64, Int32, Int64, String

from steptime.vocabulary import Collective, Dimension

Tables: TypeAlias = dict[str, pl.DataFrame]

# Only measured runs have the kind `memory`: a copy, a fill or a synchronisation.
KIND = pl.Enum(["compute", "host", "idle", "collective", "send", "receive", "memory"])
PHASE = pl.Enum(
    ["input", "forward", "recompute", "input_grad", "weight_grad", "optimizer"]
)
COLLECTIVE = pl.Enum(get_args(Collective))
DIMENSION = pl.Enum(get_args(Dimension))


def schema(**columns: Any) -> pl.Schema:
    return pl.Schema(columns)


def table(of: pl.Schema, **columns: Any) -> pl.DataFrame:
    """A table of the given columns, in which scalars repeat and the rest are null."""
    given = {
        name: values.alias(name)
        if isinstance(values, pl.Series)
        else pl.Series(name, values)
        for name, values in columns.items()
        if isinstance(values, np.ndarray | pl.Series | list | tuple)
    }
    # Small tables are many, and a query costs far more than a column does.
    height = max(map(len, given.values()), default=1)
    return pl.DataFrame(
        [
            given[name].cast(dtype)
            if name in given
            else _cell(name, dtype, columns.get(name)).new_from_index(0, height)
            for name, dtype in of.items()
        ]
    )


def conform(to: pl.Schema, frame: pl.DataFrame) -> pl.DataFrame:
    return table(to, **frame.to_dict())


def from_rows(of: pl.Schema, rows: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    """A table of those of the rows' values that the schema names."""
    return pl.DataFrame(
        [[row.get(name) for name in of] for row in rows], schema=of, orient="row"
    )


def collected(query: pl.LazyFrame) -> pl.DataFrame:
    """Left free to, polars would reorder a sum's terms, and its last bit would vary."""
    flags = pl.QueryOptFlags(check_order_observe=False)
    return query.collect(engine="in-memory", optimizations=flags)


@lru_cache(maxsize=1024)
def _cell(name: str, dtype: pl.DataType, value: Any) -> pl.Series:
    return pl.Series(name, [value]).cast(dtype)


# ---- topology

# GPUs come first, so a GPU's number is its node.
NODES = schema(
    node=Int32,
    kind=String,  # gpu, nvswitch, pcie, nic, leaf, spine, core, gateway
    name=String,
)
# Each direction of a cable is a link.
LINKS = schema(
    link=Int32,
    source=Int32,
    destination=Int32,
    tier=String,  # nvlink, pcie, access, uplink, core, local, global, site
    bandwidth_bytes_per_s=Float64,
    latency_s=Float64,
)
# What the network is built of, before any fault.
INVENTORY = schema(
    gpus=Int64, nics=Int64, switches=Int64, links=Int64, ports=Int64, radix=Int64
)

# ---- groups

RANKS = schema(
    rank=Int32,
    job=Int32,
    role=Int32,  # whose ops it runs
    gpu=Int32,
    host=Int32,
    rail=Int32,  # the GPU's number within its host
    domain=Int32,  # its NVLink domain
)
# A group (tp, dp, …) divides the ranks into communicators. In order of all columns.
MEMBERS = schema(
    job=Int32, group=String, communicator=Int32, position=Int32, rank=Int32
)

# ---- program

# What ops and spans both say of a piece of work.
_LABELS = schema(
    job=Int32,
    iteration=Int32,
    name=String,
    kind=KIND,
    stream=String,
    layer=Int32,
    phase=PHASE,
    micro_batch=Int32,
    collective=COLLECTIVE,
    group=String,  # whose communicator it uses
    dimension=DIMENSION,  # the kind of parallelism that its time is charged to
    peer=Int32,  # of a send or receive: a position in the communicator
    tag=Int64,  # a send meets the receive with its tag; equal tags meet in order
    size_bytes=Int64,  # as nccl-tests means it
    repeats=Int32,  # times that it runs back to back
    allocated_bytes=Int64,  # when it starts
    freed_bytes=Int64,  # when it ends
)
LABELS = _LABELS.names()
# In order of role, then of issue. Ops on one stream run one at a time.
OPS = schema(
    op=Int32,
    role=Int32,
    after=pl.List(Int32),  # ops of the same role that must end first
    duration_s=Float64,  # of compute; for communication, a delay after the transfer
    factor=Int32,  # per-rank multipliers of the duration, or of what each rank receives
    scales_sender=Boolean,  # or, instead, of what it sends
    **_LABELS,
)
# A rank that is not listed has the value 1.
FACTORS = schema(factor=Int32, rank=Int32, value=Float64)
# From `parameters` on, only a model can tell: they are null for other workloads.
WORK = schema(
    job=Int32,
    name=String,
    start_s=Float64,
    parameters=Int64,
    tokens=Int64,  # in one step, as are the FLOPs
    model_flops=Float64,
    hardware_flops=Float64,  # with what is recomputed, masked or padded
    peak_flops_per_s=Float64,  # of all the job's GPUs
    gpu_memory_bytes=Int64,
    is_calibrated=Boolean,
    iterations=Int32,
    is_staggered=Boolean,  # a stage starts its next step without waiting for the others
)
# After a sharding search. The parts of `cost` are weighted, so that they add up to it.
SHARDING = schema(
    job=Int32,
    operator=Int32,  # counts within its job
    name=String,
    kind=String,
    layer=Int32,
    input_splits=String,  # as in "4×1, 1×2"
    output_splits=String,
    inputs=String,  # the operators whose outputs it reads, as a JSON list
    computation=Float64,
    communication=Float64,  # that completes its output
    redistribution=Float64,  # of its inputs, and of their gradients
    gradients=Float64,
    cost=Float64,
    memory_bytes=Int64,  # on each device
)
SHARDING_SEARCHES = schema(
    job=Int32,
    cost=Float64,
    unit=String,  # of every cost: s, or bytes under MindSpore's weights
    memory_bytes=Int64,
    capacity_bytes=Int64,
    passes=Int64,  # in a step
    gap=Float64,  # the share of the cost that a better plan might save; null if unknown
    entries=Int64,  # that the fronts of cost against memory held
)

# ---- flows

# Ops that move the same bytes within the same group make the same call.
CALLS = schema(
    call=Int32,
    job=Int32,
    group=String,
    dimension=DIMENSION,
    collective=COLLECTIVE,
    size_bytes=Int64,
    factor=Int32,
    scales_sender=Boolean,
    sender=Int32,  # positions, when the call is a send and its receive
    receiver=Int32,
)
# Ops of one party meet when their turn is equal.
OP_CALLS = schema(op=Int32, call=Int32, turn=Int32)
# The ranks that make a call together, in order of call.
PARTIES = schema(party=Int32, call=Int32, graph=Int32, ranks=pl.List(Int32))
GRAPHS = schema(
    graph=Int32,
    collective=COLLECTIVE,
    algorithm=String,
    protocol=String,
    members=Int32,
    channels=Int32,  # the library's; those that take the same way share one of the graph's
    lanes=Float64,  # how many of the library's channels one flow stands for
    steps=Int32,  # times that each flow runs
    chunks=Int32,  # pieces of the payload in each of the graph's channels
    is_pipelined=Boolean,  # a flow's later steps follow the first with no new latency
    local_share=Float64,  # of the payload, that a member copies within its own memory
)
# In order of graph; `flow` counts within its graph. Endpoints are places: see `Shape`.
FLOWS = schema(
    graph=Int32,
    flow=Int32,
    source=Int32,
    via=Int32,  # whose NIC it leaves by: the source's, unless PXN relays it
    destination=Int32,
    share=Float64,  # of the call's size, moved in each step
    channel=Int32,
    chunk=Int32,  # step k starts at chunk + k × chunk_stride, modulo `chunks`
    chunk_stride=Int32,
    chunk_count=Int32,
    reducing_steps=Int32,  # in these first steps the destination adds; later it copies
)
# Step k of the flow waits for step k - lag of the parent. In order of graph and flow.
PARENTS = schema(graph=Int32, flow=Int32, parent=Int32, lag=Int32)

# ---- simulate

# In order of rank. For compute, `joined_s` is `start_s`.
SPANS = schema(
    rank=Int32,
    op=Int32,
    ready_s=Float64,  # its inputs were ready, and it joined its stream's queue
    start_s=Float64,  # it reached the head of the queue: where a profiler starts it
    joined_s=Float64,  # the last member arrived, and data began to move
    end_s=Float64,
    members=Int32,
    **_LABELS,
)
# A row for each rank, model and iteration. A mark that is not known is null.
MARKS = schema(
    job=Int32,  # of a measured run: the profiler's model id
    rank=Int32,
    device=Int32,
    iteration=Int32,
    start_s=Float64,
    forward_start_s=Float64,
    backward_end_s=Float64,
    end_s=Float64,
)
OUTCOMES = schema(
    rank=Int32,
    job=Int32,
    finish_s=Float64,
    alone_s=Float64,  # how long it takes with no other job; null if there is none
    same_as=Int32,  # the first rank that behaves exactly as this one
    weight=Float64,  # how many ranks its spans stand for; 0 if they were not kept
)
# The tier of the link that a call loads most, when all its parties run at once.
BOTTLENECKS = schema(call=Int32, tier=String)
LINK_LOADS = schema(link=Int32, carried_bytes=Float64)

# ---- analysis

# What one rank sends to another in a run, and the time of the calls in which it does.
MATRIX = schema(
    job=Int32,
    group_name=String,
    collective=COLLECTIVE,
    source=Int32,
    destination=Int32,
    transport=String,
    size_bytes=Int64,
    time_s=Float64,
)

# ---- any stage, in place of its tables, when it finds that the scenario cannot exist

REFUSAL = schema(reason=String)
