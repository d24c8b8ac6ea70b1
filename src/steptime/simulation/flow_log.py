"""Every single flow of a scenario, with its route and its times."""

import numpy as np
import polars as pl
from scipy import sparse

from steptime import limits
from steptime.arrays import Array, bounds
from steptime.cluster.bundles import Bundling
from steptime.cluster.routing import Router
from steptime.engine.driver import count_flows
from steptime.engine.folding import leave_unfolded
from steptime.simulation.binding import bind
from steptime.simulation.programs import pose
from steptime.simulation.simulate import run_folded
from steptime.study.stages import SimulateSettings
from steptime.tables import Tables


def log_flows(settings: SimulateSettings, tables: Tables) -> pl.DataFrame:
    """The flows of a run at `flow` fidelity, in order of their start."""
    router = Router(tables["nodes"], tables["links"], hashed=settings.routing == "ecmp")
    bound = bind(settings, tables, router)
    problem, op_rows = pose(settings, tables, bound.traffic)
    mend = "export one collective, or use fewer GPUs, layers or micro-batches"
    limits.check_limit(count_flows(problem), limits.EXPORTED_FLOWS, "flows", mend)
    traced = np.zeros(len(problem.roles), bool)
    log = run_folded(leave_unfolded(problem), tables["ops"], op_rows, traced, True).log

    task, names = log["task"], tables["nodes"]["name"]
    party = bound.traffic.tasks["party"][task]
    call, graph = (tables["parties"][name].gather(party) for name in ("call", "graph"))
    own, graphs = tables["flows"][bound.flow[task]], tables["graphs"][graph]
    used, first, which = np.unique(log["route"], return_index=True, return_inverse=True)
    sources = bound.ends.source[task[first]]
    routes = _describe_routes(
        bound.traffic.routes, used, sources, router.bundling, names
    )
    flows = pl.concat(
        [
            tables["calls"].select("job", "group", "collective")[call],
            graphs.select("algorithm", "protocol"),
        ],
        how="horizontal",
    ).with_columns(
        party=party,
        run=log["run"],
        channel=own["channel"],
        step=log["step"],
        chunk=(own["chunk"] + own["chunk_stride"] * pl.Series(log["step"]))
        % graphs["chunks"],
        chunk_count=own["chunk_count"],
        source=names.gather(bound.ends.source[task]),
        destination=names.gather(bound.ends.destination[task]),
        size_bytes=bound.size_bytes[task],
        start_s=log["start_s"],
        end_s=log["end_s"],
        route=routes.gather(which),
        task=task,
    )
    moves = pl.col("source") != pl.col("destination")
    flows = flows.sort("start_s", "task", "step").with_columns(
        flow=pl.when(moves).then(moves.cum_sum() - 1)
    )
    return _with_parents(flows, bound.traffic.edges).filter(moves).drop("task")


def _with_parents(flows: pl.DataFrame, edges: Array) -> pl.DataFrame:
    """List the flows that each waits for, looking through those that only join others."""
    key = ["task", "run", "step"]
    numbered = flows.select(*key, "flow").with_row_index("row")
    waits = pl.DataFrame(
        {"task": edges["child"], "parent": edges["parent"], "lag": edges["lag"]}
    )
    pairs = (
        numbered.join(waits, on="task")
        .select("row", "run", task="parent", step=pl.col("step") - pl.col("lag"))
        .join(numbered.rename({"row": "parent"}), on=key)
        .select("row", "parent", "flow")
    )
    direct, through = pairs.drop_nulls(), pairs.filter(pl.col("flow").is_null())
    # A join's own earlier step adds nothing: the flows that it joins wait for theirs.
    found = through.select("row", join="parent").join(
        direct.rename({"row": "join"}), on="join"
    )
    parents = (
        pl.concat(part.select("row", "flow") for part in (direct, found))
        .group_by("row")
        .agg(parents=pl.col("flow").unique().sort())
    )
    return (
        flows.with_row_index("row")
        .join(parents, on="row", how="left", maintain_order="left")
        .with_columns(pl.col("parents").fill_null([]))
        .select("flow", pl.exclude("flow", "row"))
    )


def _describe_routes(
    routes: sparse.csr_array,
    used: Array,
    sources: Array,
    bundling: Bundling,
    names: pl.Series,
) -> pl.Series:
    """Such as `gpu0 > leaf0 > spine0|…|spine31 > leaf1 > gpu9`, where | spreads it."""
    order = np.argsort(bundling.of_node, kind="stable")
    members = np.split(order, bounds(bundling.of_node[order], 0)[1:-1])
    listed = names.to_list()
    texts = []
    for route, source in zip(used.tolist(), sources, strict=True):
        bundles = routes.indices[routes.indptr[route] : routes.indptr[route + 1]]
        hops = bundling.ends[bundles].tolist()
        here = {bundling.of_node[source]}
        stops = []
        while here:
            nodes = [
                listed[node] for merged in sorted(here) for node in members[merged]
            ]
            stops.append(
                "|".join(nodes if len(nodes) <= 4 else [nodes[0], "…", nodes[-1]])
            )
            onward = {head for tail, head in hops if tail in here}
            hops, here = [hop for hop in hops if hop[0] not in here], onward
        texts.append(" > ".join(stops))
    return pl.Series(texts, dtype=pl.String)
