"""The arrays that the event loop works on, laid out from a problem."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from steptime.arrays import Array, bounds, offsets, ranges, record_type, records
from steptime.engine.network import Network, idle_network
from steptime.engine.problem import LOG_ENTRY, NONE, SPAN, Problem

EVERY_LANE = np.uint64(2**64 - 1)

COUNTERS = record_type(awake="i8", logged="i8")
# `done_at` and `span_at`, added to an op, index the rank's flags and spans.
RANK = record_type(
    finish_s="f8",
    done_at="i8",
    span_at="i8",
    noise_at="i8",
    awake="u8",  # the lanes to poll, as a mask
    first_lane="i4",
    end_lane="i4",
    gpu_route="i4",
    traced="?",
)
# One rank's progress through one stream. Ops from `head` up to `issued` have had their
# waits met; `op` is the one chosen from them, and `meeting` is where it sits.
LANE = record_type(
    meeting="i8",
    bit="u8",  # in masks of the rank's lanes, of which every 64th shares it
    rank="i4",
    head="i4",
    issued="i4",
    end="i4",
    op="i4",
    running="?",
    newest_first="?",
)
PARTY_STATE = record_type(
    first_meeting="i8",
    meeting="i8",
    flows_left="i8",
    runs="i8",
    repeats_left="i4",
    steps="i4",
    first_task="i4",
    end_task="i4",
    first_member="i4",
    end_member="i4",
)
MEETING = record_type(issued="i4", seated="i4")
# `parents` counts those of every step but the first, and `first_parents` that one's.
TASK_LINKS = record_type(
    arrived_at="i8", first_child="i4", end_child="i4", first_parents="i4", parents="i4"
)


class Ranks(NamedTuple):
    counters: Array
    ops: Array
    wait_bounds: Array
    waits: Array
    wakes: Array  # by op: the mask of the lanes that its end may let go on
    ranks: Array
    lanes: Array
    factors: Array
    noise: Array
    seats: Array  # rank × slot: a party
    done: Array
    awake: Array  # the ranks on which something has ended since they were last polled
    spans: Array


class Parties(NamedTuple):
    parties: Array
    members: Array
    meetings: Array
    tasks: Array
    task_links: Array
    edges: Array  # in order of parent
    arrived: Array  # parents finished, for each step of each task that has several
    log: Array


def role_bounds(problem: Problem) -> tuple[Array, Array]:
    """Each role's range of streams, and of ops."""
    streams = bounds(problem.streams["role"], problem.roles.max() + 1)
    return streams, np.append(problem.streams["first_op"], len(problem.ops))[streams]


def lay_out_ranks(problem: Problem, traced: Array) -> Ranks:
    roles, count = problem.roles, len(problem.roles)
    role_streams, role_ops = role_bounds(problem)
    first_op, op_counts = role_ops[roles], np.diff(role_ops)[roles]
    done_at, span_at = offsets(op_counts), offsets(op_counts * traced)
    stream, rank = ranges(role_streams[roles], role_streams[roles + 1])
    streams, lanes = problem.streams[stream], bounds(rank, count)
    taken = problem.seats[problem.seats["slot"] != NONE]
    seats = np.full((count, problem.ops["slot"].max(initial=0) + 1), NONE, np.int32)
    seats[taken["rank"], taken["slot"]] = taken["party"]
    gpu_routes = len(problem.traffic.max_rates) + np.arange(count)
    position = np.arange(len(problem.streams)) - role_streams[problem.streams["role"]]
    bits = np.uint64(1) << (position % 64).astype(np.uint64)
    return Ranks(
        counters=records(COUNTERS, 1, awake=count),
        ops=problem.ops,
        wait_bounds=bounds(problem.waits["op"], len(problem.ops)),
        waits=problem.waits["after"].copy(),
        wakes=_wakes(problem, bits),
        ranks=records(
            RANK,
            count,
            done_at=done_at[:-1] - first_op,
            span_at=span_at[:-1] - first_op,
            noise_at=problem.noise_at,
            first_lane=lanes[:-1],
            end_lane=lanes[1:],
            gpu_route=gpu_routes if problem.traffic.tolls.nnz else NONE,
            traced=traced,
            awake=EVERY_LANE,
        ),
        lanes=records(
            LANE,
            len(rank),
            meeting=NONE,
            bit=bits[stream],
            rank=rank,
            head=streams["first_op"],
            issued=streams["first_op"],
            end=streams["end_op"],
            op=NONE,
            newest_first=streams["newest_first"],
        ),
        factors=np.ascontiguousarray(problem.factors, np.float64),
        noise=problem.noise,
        seats=seats,
        done=np.zeros(done_at[-1], np.bool_),
        awake=np.arange(count, dtype=np.int32),
        spans=np.zeros(span_at[-1], SPAN),
    )


def _wakes(problem: Problem, stream_bits: Array) -> Array:
    """An op's own lane, those that wait for it, and those that use the same party."""
    streams, waits, slot = problem.streams, problem.waits, problem.ops["slot"]
    lengths = streams["end_op"] - streams["first_op"]
    role, bit = np.repeat(streams["role"], lengths), np.repeat(stream_bits, lengths)
    users = np.zeros((problem.roles.max() + 1, slot.max(initial=0) + 2), np.uint64)
    np.bitwise_or.at(users, (role, slot), bit * (slot != NONE))
    wakes = bit | users[role, slot]
    np.bitwise_or.at(wakes, waits["after"], bit[waits["op"]])
    return wakes


def lay_out_parties(problem: Problem, log_size: int) -> Parties:
    parties, tasks = problem.traffic.parties, problem.traffic.tasks
    edges = problem.traffic.edges
    seats = problem.seats[np.argsort(problem.seats["party"], kind="stable")]
    members = bounds(seats["party"], len(parties))
    party_tasks = bounds(tasks["party"], len(parties))
    meetings = offsets(parties["turns"])
    parents = np.bincount(edges["child"], minlength=len(tasks))
    same_step = edges["child"][edges["lag"] == 0]
    arrived_at = offsets((parents > 1) * parties["steps"][tasks["party"]])
    children = bounds(edges["parent"], len(tasks))
    return Parties(
        parties=records(
            PARTY_STATE,
            len(parties),
            first_meeting=meetings[:-1],
            meeting=NONE,
            steps=parties["steps"],
            first_task=party_tasks[:-1],
            end_task=party_tasks[1:],
            first_member=members[:-1],
            end_member=members[1:],
        ),
        members=seats["rank"].copy(),
        meetings=np.zeros(meetings[-1], MEETING),
        tasks=tasks,
        task_links=records(
            TASK_LINKS,
            len(tasks),
            arrived_at=arrived_at[:-1],
            first_child=children[:-1],
            end_child=children[1:],
            first_parents=np.bincount(same_step, minlength=len(tasks)),
            parents=parents,
        ),
        edges=edges[np.argsort(edges["parent"], kind="stable")],
        arrived=np.zeros(arrived_at[-1], np.int32),
        log=np.zeros(log_size, LOG_ENTRY),
    )


def lay_out_network(problem: Problem, room: int) -> Network:
    """The traffic's network and, for each rank's GPU, a link and a route over it."""
    traffic, gpus = problem.traffic, len(problem.roles)
    links = len(traffic.capacities)
    routes, tolls = traffic.routes, traffic.tolls
    shape = (routes.shape[0] + gpus, links + gpus)
    gpu_hops = routes.nnz + 1 + np.arange(gpus)
    net = idle_network(
        capacities=np.append(traffic.capacities, np.ones(gpus)),
        routes=sparse.csr_array(
            (
                np.append(routes.data, np.ones(gpus)),
                np.append(routes.indices, links + np.arange(gpus)),
                np.append(routes.indptr, gpu_hops),
            ),
            shape,
        ),
        tolls=sparse.csr_array(
            (
                tolls.data,
                links + tolls.indices,
                np.pad(tolls.indptr, (0, gpus), "edge"),
            ),
            shape,
        ),
        max_rates=np.append(traffic.max_rates, np.full(gpus, np.inf)),
        room=room,
    )
    net.routes["is_queue"][: routes.shape[0]] = traffic.is_queued
    net.clock["slack"] = problem.slack
    return net
