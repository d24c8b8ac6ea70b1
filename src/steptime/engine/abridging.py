"""Running a stretch of ops that concerns no other rank as one op.

A tensor group in lockstep computes, and talks over links that no one else uses, for
hundreds of ops between two transfers. Each kind of group runs those once, alone, to time
them. All that is lost is that traffic from outside then slows a whole stretch, rather
than only its compute.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from steptime.arrays import Array, records
from steptime.engine.driver import solve
from steptime.engine.folding import fold
from steptime.engine.problem import NONE, OP, WAIT, Problem
from steptime.engine.state import role_bounds

# With fewer ranks of each kind than this, timing the kinds costs what it would save.
LEAST_RANKS_OF_KIND = 3


def abridged(problem: Problem, issue: Array, spared: Array) -> tuple[Problem, Array]:
    """Give the ranks not `spared` shorter programs, and say which op each op began as.

    `issue` is each op's place in the order of issue. The old roles keep their ops.
    """
    op_role = np.repeat(problem.streams["role"], _lengths(problem.streams))
    is_own_slot, is_plain = _own_slots(problem)
    is_own = is_own_slot[op_role, problem.ops["slot"]]
    alone = fold(_alone(problem, is_own, is_own_slot))
    chosen, kind = is_plain & ~spared, alone.ranks.of
    is_timed = np.bincount(kind, chosen) >= LEAST_RANKS_OF_KIND
    origins = [np.arange(len(problem.ops))]
    if is_timed[kind].mean() < 0.5:
        return problem, origins[0]

    spans, role_ops = solve(alone.problem, is_timed).spans, role_bounds(problem)[1]
    parts, roles = [(problem.ops, problem.waits, problem.streams)], problem.roles.copy()
    for timed in np.flatnonzero(is_timed):
        role = alone.problem.roles[timed]
        mine = np.arange(role_ops[role], role_ops[role + 1])
        times, spans = np.split(spans, [len(mine)])
        ops, waits, streams, origin = _shortened(
            problem, mine, issue[mine], is_own[mine], times
        )
        first_op, new_role = sum(map(len, origins)), len(role_ops) + len(parts) - 2
        waits["op"], waits["after"] = waits["op"] + first_op, waits["after"] + first_op
        streams["first_op"] += first_op
        streams["end_op"] += first_op
        streams["role"] = roles[chosen & (kind == timed)] = new_role
        parts.append((ops, waits, streams))
        origins.append(origin)
    ops, waits, streams = map(np.concatenate, zip(*parts, strict=True))
    factors = np.column_stack([problem.factors, np.ones(len(roles))])
    shorter = replace(
        problem, ops=ops, waits=waits, streams=streams, roles=roles, factors=factors
    )
    return shorter, np.concatenate(origins)


def _lengths(streams: Array) -> Array:
    return streams["end_op"] - streams["first_op"]


def _own_slots(problem: Problem) -> tuple[Array, Array]:
    """Role × slot: whether most ranks have the party and its links to themselves.

    Also whether each rank has all of those. The last column is for ops with no slot.
    """
    traffic, seats, roles = problem.traffic, problem.seats, problem.roles
    owner = np.full(len(traffic.parties), NONE)
    owner[seats["party"]] = seats["rank"]
    owner[np.bincount(seats["party"], minlength=len(owner)) > 1] = NONE
    tasks = traffic.tasks[traffic.tasks["route"] != NONE]
    hops = traffic.routes[tasks["route"]].tocoo()
    party = tasks["party"][hops.row]
    some_user = np.empty(len(traffic.capacities), int)
    some_user[hops.col] = owner[party]
    shared = hops.col[some_user[hops.col] != owner[party]]
    owner[party[np.isin(hops.col, shared)]] = NONE

    seats = seats[seats["slot"] != NONE]
    has = np.ones((len(roles), problem.ops["slot"].max(initial=0) + 2), bool)
    has[seats["rank"], seats["slot"]] = owner[seats["party"]] != NONE
    of_role = sparse.csr_array((np.ones(len(roles)), (roles, np.arange(len(roles)))))
    is_own = 2 * (of_role @ has) > np.bincount(roles)[:, np.newaxis]
    return is_own, (has | ~is_own[roles]).all(axis=1)


def _alone(problem: Problem, is_own: Array, is_own_slot: Array) -> Problem:
    """The problem in which all that concerns other ranks takes no time."""
    traffic, ops, seats = problem.traffic, problem.ops.copy(), problem.seats
    ops[~is_own] = records(OP, 1, slot=NONE, factor=NONE)
    is_kept = is_own_slot[problem.roles[seats["rank"]], seats["slot"]]
    seats = seats[is_kept & (seats["slot"] != NONE)]
    tasks = traffic.tasks[np.isin(traffic.tasks["party"], seats["party"])]
    routed = tasks["route"] != NONE
    used, tasks["route"][routed] = np.unique(
        tasks["route"][routed], return_inverse=True
    )
    own = replace(
        traffic,
        tasks=tasks,
        routes=traffic.routes[used],
        tolls=traffic.tolls[used],
        max_rates=traffic.max_rates[used],
    )
    return replace(problem, ops=ops, seats=seats, traffic=own)


def _shortened(
    problem: Problem, mine: Array, issue: Array, is_own: Array, times: Array
) -> tuple[Array, Array, Array, Array]:
    """One role's ops, waits and streams, counted from 0, and each op's origin."""
    waits = problem.waits[np.isin(problem.waits["op"], mine)]
    waiter, awaited = waits["op"] - mine[0], waits["after"] - mine[0]
    order = np.argsort(issue)
    opens = ~(is_own[order] & np.append(False, is_own[order][:-1]))
    stretch = (np.cumsum(opens) - 1)[np.argsort(order)]
    start_s = np.minimum.reduceat(times["ready_s"][order], np.flatnonzero(opens))
    end_s = np.maximum.reduceat(times["end_s"][order], np.flatnonzero(opens))

    # A stretch is whole if others touch it only at its ends, and none runs beside it.
    is_whole = (np.bincount(stretch) > 1) & (
        end_s <= np.append(np.minimum.accumulate(start_s[::-1])[-2::-1], np.inf)
    )
    is_whole &= start_s >= np.append(0, np.maximum.accumulate(end_s)[:-1])
    crosses, ready_s = stretch[waiter] != stretch[awaited], times["ready_s"][waiter]
    is_whole[stretch[waiter][crosses & (ready_s > start_s[stretch[waiter]])]] = False

    # It takes the place of its last op on the GPU, and so of that op's stream.
    ops = problem.ops[mine]
    on_gpu = order[((ops["slot"] == NONE) & (ops["factor"] != NONE))[order]]
    stand_in = np.full(len(is_whole), NONE)
    stand_in[stretch[on_gpu]] = on_gpu
    is_whole &= stand_in != NONE
    ops[stand_in[is_whole]] = records(
        OP,
        is_whole.sum(),
        duration_s=(end_s - start_s)[is_whole],
        slot=NONE,
        repeats=1,
        factor=problem.factors.shape[1],
    )
    becomes = np.where(is_whole[stretch], stand_in[stretch], np.arange(len(mine)))
    kept, number = np.unique(becomes, return_inverse=True)
    pairs = (number[waiter] << 32 | number[awaited])[number[waiter] != number[awaited]]
    pairs = np.unique(pairs)
    streams = problem.streams[np.isin(problem.streams["first_op"], mine)]
    for bound in ("first_op", "end_op"):
        streams[bound] = np.searchsorted(kept, streams[bound] - mine[0])
    waits = records(WAIT, len(pairs), op=pairs >> 32, after=pairs & (2**32 - 1))
    return ops[kept], waits, streams[_lengths(streams) > 0], mine[kept]
