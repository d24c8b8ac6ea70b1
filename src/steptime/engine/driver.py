"""Running a problem to its end."""

import sys
import time

import numpy as np

from steptime.arrays import Array
from steptime.engine.deadlock import check_finished
from steptime.engine.loop import run_instants
from steptime.engine.network import Network, OutOfFlows
from steptime.engine.problem import NONE, Outcome, Problem
from steptime.engine.state import (
    Parties,
    Ranks,
    lay_out_network,
    lay_out_parties,
    lay_out_ranks,
)

# Python sees Ctrl-C only between calls of the kernel, so each is kept near this long.
CALL_S = 0.05
PROGRESS_EVERY_S = 5


def solve(problem: Problem, traced: Array, log_flows: bool = False) -> Outcome:
    """Simulate the problem, keeping spans for the ranks that `traced` marks."""
    log_size = count_flows(problem) if log_flows else 0
    # Rarely do several steps of a task run at once without others lying idle.
    room = 2 * len(problem.traffic.tasks)
    while True:
        rs, ps = lay_out_ranks(problem, traced), lay_out_parties(problem, log_size)
        net = lay_out_network(problem, room + len(rs.lanes))
        try:
            _run_to_end(net, rs, ps)
        except OutOfFlows:
            room *= 4
            continue
        check_finished(rs, ps)
        routes = problem.traffic.routes
        link_work = net.routes["drained"][: routes.shape[0]] @ routes
        return Outcome(rs.ranks["finish_s"], rs.spans, link_work, ps.log)


def _run_to_end(net: Network, rs: Ranks, ps: Parties) -> None:
    instants = 1
    called_s = told_s = time.monotonic()
    while not run_instants(net, rs, ps, instants):
        before_s, called_s = called_s, time.monotonic()
        instants = (
            min(2 * instants, 20_000)
            if called_s - before_s < CALL_S
            else max(instants // 4, 1)
        )
        if called_s - told_s > PROGRESS_EVERY_S:
            told_s, now_s = called_s, net.clock["now_s"][0]
            done = f"{rs.done.mean():.0%} of the ops done"
            print(f"simulating: {done}, {now_s:.4g} s into the step", file=sys.stderr)


def count_flows(problem: Problem) -> int:
    return int(_task_runs(problem).sum())


def planned_link_work(problem: Problem) -> Array:
    """What each link will have carried at the end, if each task keeps to one route."""
    tasks, routes = problem.traffic.tasks, problem.traffic.routes
    work = _task_runs(problem) * tasks["work"] * tasks["copies"]
    routed = tasks["route"] != NONE
    return np.bincount(tasks["route"][routed], work[routed], routes.shape[0]) @ routes


def _task_runs(problem: Problem) -> Array:
    ops, streams, traffic = problem.ops, problem.streams, problem.traffic
    role = np.repeat(streams["role"], streams["end_op"] - streams["first_op"])
    # The last column gathers the ops and seats whose slot is NONE.
    runs_by_slot = np.zeros((problem.roles.max() + 1, ops["slot"].max(initial=0) + 2))
    np.add.at(runs_by_slot, (role, ops["slot"]), ops["repeats"] * (ops["slot"] != NONE))
    runs, seats = np.zeros(len(traffic.parties)), problem.seats
    seat_runs = runs_by_slot[problem.roles[seats["rank"]], seats["slot"]]
    np.maximum.at(runs, seats["party"], seat_runs)
    return (runs * traffic.parties["steps"])[traffic.tasks["party"]]
