"""The simulate stage."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

from steptime import limits
from steptime.arrays import Array, classes, fingerprint
from steptime.cluster.routing import Router
from steptime.engine.abridging import abridged
from steptime.engine.deadlock import Deadlock
from steptime.engine.driver import count_flows, planned_link_work, solve
from steptime.engine.folding import Folded, fold, leave_unfolded
from steptime.engine.lockstep import in_lockstep
from steptime.engine.problem import NONE, Outcome, Problem, Traffic
from steptime.engine.state import role_bounds
from steptime.errors import InputError
from steptime.simulation.analytical import apply_givens, expose_discounted
from steptime.simulation.binding import Bound, bind
from steptime.simulation.fluid import derive_delays_s, to_delays, to_fluid
from steptime.simulation.programs import pose
from steptime.simulation.spans import label_spans, span_weights
from steptime.study.stages import SimulateSettings
from steptime.tables import BOTTLENECKS, LINK_LOADS, OUTCOMES, Tables, table

DEADLOCK_OPS_SHOWN = 8
# Over all ranks. This many take a few seconds.
LOCKSTEP_OPS = 5_000_000


def simulate(settings: SimulateSettings, tables: Tables) -> Tables:
    simulation = settings.simulation
    if simulation.overlap:
        tables = tables | {"ops": expose_discounted(simulation, tables["ops"])}
    router = Router(tables["nodes"], tables["links"], hashed=settings.routing == "ecmp")
    bound = bind(settings, tables, router)
    bottlenecks = _bottlenecks(bound.traffic, tables, router)
    traffic = _traffic(settings, tables, bound)
    del bound  # It can be most of the memory.
    problem, op_rows = pose(settings, tables, traffic)
    folded = _shrunk(settings, tables, problem)
    weights = span_weights(
        folded,
        simulation.max_spans,
        np.array(simulation.trace_ranks + settings.faulty_ranks, int),
    )
    if _is_in_lockstep(settings, problem) and problem.noise.size == 1:
        shorter, origin = abridged(folded.problem, op_rows, spared=weights > 0)
        outcome = run_folded(
            replace(folded, problem=shorter),
            tables["ops"],
            op_rows[origin],
            weights > 0,
        )
        outcome = replace(outcome, link_work=planned_link_work(folded.problem))
    else:
        outcome = run_folded(folded, tables["ops"], op_rows, weights > 0)

    kind, rank = folded.ranks.of, np.arange(len(tables["ranks"]))
    link_loads = pl.DataFrame(schema=LINK_LOADS)
    if len(outcome.link_work):
        bundling = router.bundling
        carried = (outcome.link_work[folded.links.of] / bundling.links)[
            bundling.of_link
        ]
        used = np.flatnonzero(carried)
        link_loads = table(LINK_LOADS, link=used, carried_bytes=carried[used])
    return {
        "spans": label_spans(tables, folded, weights > 0, op_rows, outcome.spans),
        "outcomes": table(
            OUTCOMES,
            rank=rank,
            job=tables["ranks"]["job"],
            finish_s=outcome.finish_s[kind],
            alone_s=_times_alone(settings, tables, traffic, outcome.finish_s.max()),
            same_as=folded.ranks.first[kind],
            weight=weights[kind] * folded.ranks.stands(rank),
        ),
        "link_loads": link_loads,
        "bottlenecks": bottlenecks,
    }


def run_folded(
    folded: Folded,
    ops: pl.DataFrame,
    op_rows: Array,
    traced: Array,
    log_flows: bool = False,
) -> Outcome:
    _check_size(folded)
    try:
        return solve(folded.problem, traced, log_flows)
    except Deadlock as deadlock:
        raise InputError(_explain(deadlock, ops, op_rows, folded)) from None


def _is_in_lockstep(settings: SimulateSettings, problem: Problem) -> bool:
    simulation = settings.simulation
    is_unique = settings.routing == "ecmp" or problem.noise.size > 1
    is_slow = is_unique and _rank_ops(problem) > LOCKSTEP_OPS
    if simulation.lockstep is None:
        return is_slow and simulation.fidelity != "flow"
    return simulation.lockstep


def _shrunk(settings: SimulateSettings, tables: Tables, problem: Problem) -> Folded:
    shrunk = leave_unfolded(problem)
    if _is_in_lockstep(settings, problem):
        members = tables["members"].filter(group="tp").sort("rank")
        team, _ = classes(fingerprint(members["job"], members["communicator"]))
        shrunk = in_lockstep(problem, team)
    return shrunk.then(fold(shrunk.problem)) if settings.simulation.fold else shrunk


def _rank_ops(problem: Problem) -> int:
    return np.diff(role_bounds(problem)[1])[problem.roles].sum()


def _traffic(settings: SimulateSettings, tables: Tables, bound: Bound) -> Traffic:
    simulation = settings.simulation
    if simulation.fidelity == "flow":
        return bound.traffic
    channel = tables["flows"]["channel"].to_numpy()[bound.flow]
    if simulation.fidelity == "fluid":
        return to_fluid(bound.traffic, channel)
    derived_s = derive_delays_s(bound.traffic, channel)
    return to_delays(bound.traffic, apply_givens(simulation, tables, derived_s))


def _bottlenecks(traffic: Traffic, tables: Tables, router: Router) -> pl.DataFrame:
    tasks, bundling = traffic.tasks, router.bundling
    moves = np.flatnonzero(tasks["route"] != NONE)
    entries = traffic.parties["call"][tasks["party"][moves]], tasks["route"][moves]
    shape = len(tables["calls"]), traffic.routes.shape[0]
    loads = (
        sparse.csr_array((tasks["work"][moves], entries), shape) @ traffic.routes
    ).tocoo()
    # Of links that are equally full, the first is the nearest to the GPUs.
    busy_s = loads.data / traffic.capacities[loads.col] * (1 - 1e-12 * loads.col)
    most_s = np.zeros(shape[0])
    np.maximum.at(most_s, loads.row, busy_s)
    busiest = np.flatnonzero(busy_s == most_s[loads.row])
    link = np.empty(len(bundling.links), int)
    link[bundling.of_link] = np.arange(len(bundling.of_link))
    call, first = np.unique(loads.row[busiest], return_index=True)
    return table(
        BOTTLENECKS,
        call=call,
        tier=tables["links"]["tier"][link[loads.col[busiest[first]]]],
    )


def _times_alone(
    settings: SimulateSettings, tables: Tables, traffic: Traffic, together_s: float
) -> Array | None:
    """How long each rank takes when the jobs start so far apart that they never meet."""
    if len(tables["work"]) == 1:
        return None
    spacing_s = 4 * together_s
    is_start = (pl.col("kind") == "idle") & (pl.col("name") == "start")
    ops = tables["ops"].with_columns(
        duration_s=pl.when(is_start)
        .then(pl.col("job") * spacing_s)
        .otherwise("duration_s")
    )
    problem, _ = pose(settings, tables | {"ops": ops}, traffic)
    folded = _shrunk(settings, tables, problem)
    finish_s = solve(folded.problem, np.zeros(len(folded.ranks.first), bool)).finish_s
    return finish_s[folded.ranks.of] - tables["ranks"]["job"].to_numpy() * spacing_s


def _check_size(folded: Folded) -> None:
    problem = folded.problem
    mend = "use adaptive routing with simulation.fold on, so that alike ranks run once"
    limits.check_limit(_rank_ops(problem), limits.RANK_OPS, "ops over all ranks", mend)
    mend = (
        "use fewer repeats, or a coarser simulation.fidelity (fluid, then analytical)"
    )
    limits.check_limit(count_flows(problem), limits.FLOWS, "flows", mend)


def _explain(
    deadlock: Deadlock, ops: pl.DataFrame, op_rows: Array, folded: Folded
) -> str:
    def describe(kind: int, op: int) -> str:
        row = ops.row(int(op_rows[op]), named=True)
        text = f"rank {folded.ranks.first[kind]}'s op {row['op']} {row['name']!r}"
        if row["collective"] is None:
            return text
        what = row["collective"] if row["kind"] == "collective" else row["kind"]
        return f"{text} ({what} of {row['size_bytes']} bytes in {row['group']})"

    parts = [describe(*link) for link in deadlock.chain[:DEADLOCK_OPS_SHOWN]]
    if deadlock.absent_rank is not None:
        rank = folded.ranks.first[deadlock.absent_rank]
        parts.append(f"rank {rank}, which has no such op")
    elif hidden := len(deadlock.chain) - len(parts):
        parts.append(f"{hidden} more in turn, the last of which waits for the first")
    else:
        parts.append("the first")
    return (
        f"deadlock: {parts[0]} waits for {', which waits for '.join(parts[1:])}; "
        "make the ranks issue matching ops in the same order"
    )
