"""The event loop: ranks issue ops, parties meet, and their tasks become flows.

Within an instant, every rank issues before any chooses, and every rank chooses before
any party starts. No result therefore depends on the order of the ranks.
"""

import numpy as np

from steptime.compiled import kernel, routine
from steptime.engine.fairness import update_rates
from steptime.engine.heap import least_key
from steptime.engine.network import Network, advance, is_due, launch, release
from steptime.engine.problem import NONE
from steptime.engine.state import EVERY_LANE, Parties, Ranks

# The `step` of a flow whose owner is a lane, not a task.
OWN_WORK = -1


@kernel
def run_instants(net: Network, rs: Ranks, ps: Parties, instants: int) -> bool:
    """Simulate at most this many instants, and say whether nothing is left to happen."""
    for _ in range(instants):
        if not is_due(net):
            _poll(net, rs, ps)
        if not is_due(net):
            if least_key(net.events) > net.clock[0].solve_by_s:
                update_rates(net)
            if least_key(net.events) == np.inf:
                return True
        for at in range(advance(net)):
            _end_flow(net, rs, ps, net.finished[at])
    return False


@routine
def _poll(net: Network, rs: Ranks, ps: Parties) -> None:
    counters, now_s = rs.counters[0], net.clock[0].now_s
    at = 0
    while at < counters.awake:  # Issuing can wake more ranks.
        rank = rs.ranks[rs.awake[at]]
        lanes = rank.awake
        for lane in range(rank.first_lane, rank.end_lane):
            if lanes & rs.lanes[lane].bit:
                _issue(rs, ps, rs.lanes[lane], now_s)
        at += 1
    for at in range(counters.awake):
        rank = rs.ranks[rs.awake[at]]
        for lane in range(rank.first_lane, rank.end_lane):
            if rank.awake & rs.lanes[lane].bit and not rs.lanes[lane].running:
                _choose(net, rs, ps, lane)
    for at in range(counters.awake):
        rank = rs.ranks[rs.awake[at]]
        lanes, rank.awake = rank.awake, 0
        for index in range(rank.first_lane, rank.end_lane):
            lane = rs.lanes[index]
            if lanes & lane.bit and lane.meeting != NONE and not lane.running:
                _meet(net, rs, ps, lane)
    counters.awake = 0


@routine
def _wake(rs: Ranks, index: int, lanes: np.uint64) -> None:
    if not rs.ranks[index].awake:
        rs.awake[rs.counters[0].awake] = index
        rs.counters[0].awake += 1
    rs.ranks[index].awake |= lanes


@routine
def _party_of(rs: Ranks, ps: Parties, lane: np.record, op: int) -> np.record:
    return ps.parties[rs.seats[lane.rank, rs.ops[op].slot]]


@routine
def _is_everyone(party: np.record, count: int) -> bool:
    return count == party.end_member - party.first_member


@routine
def _issue(rs: Ranks, ps: Parties, lane: np.record, now_s: float) -> None:
    """Queue the lane's next ops, as far as their waits are met."""
    rank = rs.ranks[lane.rank]
    while lane.issued < lane.end:
        op = lane.issued
        for at in range(rs.wait_bounds[op], rs.wait_bounds[op + 1]):
            if not rs.done[rank.done_at + rs.waits[at]]:
                return
        lane.issued += 1
        if rank.traced:
            rs.spans[rank.span_at + op].ready_s = now_s
        if rs.ops[op].slot != NONE:
            party = _party_of(rs, ps, lane, op)
            meeting = ps.meetings[party.first_meeting + rs.ops[op].turn]
            meeting.issued += 1
            if lane.newest_first and _is_everyone(party, meeting.issued):
                for at in range(party.first_member, party.end_member):
                    _wake(rs, ps.members[at], EVERY_LANE)


@routine
def _next_op(rs: Ranks, ps: Parties, lane: np.record) -> int:
    done_at = rs.ranks[lane.rank].done_at
    while lane.head < lane.issued and rs.done[done_at + lane.head]:
        lane.head += 1
    if not lane.newest_first:
        return lane.head if lane.head < lane.issued else NONE
    # Passing over ops that a peer has yet to issue lets all members agree on one.
    for op in range(lane.issued - 1, lane.head - 1, -1):
        party = _party_of(rs, ps, lane, op)
        issued = ps.meetings[party.first_meeting + rs.ops[op].turn].issued
        if not rs.done[done_at + op] and _is_everyone(party, issued):
            return op
    return NONE


@routine
def _choose(net: Network, rs: Ranks, ps: Parties, index: int) -> None:
    """Have an idle lane start computing, or take its seat at a meeting."""
    lane = rs.lanes[index]
    chosen = _next_op(rs, ps, lane)
    if chosen == lane.op:
        return
    lane.op = chosen
    rank, op = rs.ranks[lane.rank], rs.ops[chosen]
    if rank.traced:
        span = rs.spans[rank.span_at + chosen]
        span.start_s = span.joined_s = net.clock[0].now_s
    if op.slot == NONE:
        lane.running = True
        work_s, route = op.duration_s * op.repeats, np.int32(NONE)
        if op.factor != NONE:
            route = rank.gpu_route
            work_s *= rs.factors[lane.rank, op.factor]
            row, column = divmod(rank.noise_at, rs.noise.shape[1])
            work_s *= rs.noise[row, (column + chosen) % rs.noise.shape[1]]
        delay_s = work_s if route == NONE else 0.0
        flow = net.flows[launch(net, delay_s, route, work_s, 1.0)]
        flow.owner, flow.step = index, OWN_WORK
        return
    if lane.meeting != NONE:
        ps.meetings[lane.meeting].seated -= 1
    lane.meeting = _party_of(rs, ps, lane, chosen).first_meeting + op.turn
    ps.meetings[lane.meeting].seated += 1


@routine
def _meet(net: Network, rs: Ranks, ps: Parties, lane: np.record) -> None:
    """Start the lane's party if it is free and every member is seated."""
    party = _party_of(rs, ps, lane, lane.op)
    if party.meeting != NONE or not _is_everyone(
        party, ps.meetings[lane.meeting].seated
    ):
        return
    party.meeting, party.repeats_left = lane.meeting, rs.ops[lane.op].repeats
    for at in range(party.first_member, party.end_member):
        rank = rs.ranks[ps.members[at]]
        seated = rs.lanes[_seated_lane(rs, rank, party.meeting)]
        seated.running = True
        if rank.traced:
            rs.spans[rank.span_at + seated.op].joined_s = net.clock[0].now_s
    _start_run(net, ps, party)


@routine
def _seated_lane(rs: Ranks, rank: np.record, meeting: int) -> int:
    lane = rank.first_lane
    while rs.lanes[lane].meeting != meeting:
        lane += 1
    return lane


@routine
def _start_run(net: Network, ps: Parties, party: np.record) -> None:
    party.flows_left = (party.end_task - party.first_task) * party.steps
    for task in range(party.first_task, party.end_task):
        links = ps.task_links[task]
        if links.first_parents == 0:
            for step in range(1 if links.parents else party.steps):
                _start_task(net, ps, party, task, step)


@routine
def _start_task(
    net: Network, ps: Parties, party: np.record, index: int, step: int
) -> None:
    task = ps.tasks[index]
    route = task.route
    if task.draws > 1:
        route += (party.runs * party.steps + step) % task.draws
    delay_s = task.delay_s if step else task.delay_s + task.first_delay_s
    flow = net.flows[launch(net, delay_s, route, task.work, task.copies)]
    flow.owner, flow.step = index, step


@routine
def _end_flow(net: Network, rs: Ranks, ps: Parties, index: int) -> None:
    flow, now_s = net.flows[index], net.clock[0].now_s
    owner, step = flow.owner, flow.step
    release(net, index)
    if step == OWN_WORK:
        _end_op(rs, rs.lanes[owner], now_s)
        return
    party = ps.parties[ps.tasks[owner].party]
    if len(ps.log):
        entry = ps.log[rs.counters[0].logged]
        entry.task, entry.step, entry.route = owner, step, flow.route
        entry.run, entry.start_s, entry.end_s = party.runs, flow.launched_s, now_s
        rs.counters[0].logged += 1
    for at in range(ps.task_links[owner].first_child, ps.task_links[owner].end_child):
        child, child_step = ps.edges[at].child, step + ps.edges[at].lag
        if child_step < party.steps and _is_last_parent(ps, child, child_step):
            _start_task(net, ps, party, child, child_step)
    party.flows_left -= 1
    if party.flows_left == 0:
        _end_run(net, rs, ps, party)


@routine
def _is_last_parent(ps: Parties, task: int, step: int) -> bool:
    links = ps.task_links[task]
    if links.parents == 1:
        return True
    at = links.arrived_at + step
    ps.arrived[at] += 1
    if ps.arrived[at] < (links.parents if step else links.first_parents):
        return False
    ps.arrived[at] = 0
    return True


@routine
def _end_run(net: Network, rs: Ranks, ps: Parties, party: np.record) -> None:
    party.runs += 1
    party.repeats_left -= 1
    if party.repeats_left:
        _start_run(net, ps, party)
        return
    for at in range(party.first_member, party.end_member):
        index = _seated_lane(rs, rs.ranks[ps.members[at]], party.meeting)
        lane = rs.lanes[index]
        delay_s = rs.ops[lane.op].duration_s
        if delay_s > 0:
            flow = net.flows[launch(net, delay_s, np.int32(NONE), 0.0, 1.0)]
            flow.owner, flow.step = index, OWN_WORK
            # Another lane may be waiting for this party.
            _wake(rs, lane.rank, rs.wakes[lane.op])
        else:
            _end_op(rs, lane, net.clock[0].now_s)
    party.meeting = NONE


@routine
def _end_op(rs: Ranks, lane: np.record, now_s: float) -> None:
    rank = rs.ranks[lane.rank]
    rs.done[rank.done_at + lane.op] = True
    rank.finish_s = now_s
    if rank.traced:
        rs.spans[rank.span_at + lane.op].end_s = now_s
    _wake(rs, lane.rank, rs.wakes[lane.op])
    lane.running, lane.op, lane.meeting = False, NONE, NONE
