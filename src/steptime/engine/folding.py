"""Shrinking a problem to one of each kind of rank, party, task, route and link.

Two things are of a kind if they have the same properties and the same number of
neighbours of each kind. They must then do the same at every instant, so simulating one,
with the others' load carried in its weights, is exact.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from steptime.arrays import Array, classes, fingerprint, offsets, refine
from steptime.engine.problem import NONE, Problem, Traffic


class Kinds(NamedTuple):
    of: Array  # each thing's kind
    first: Array  # the thing that stands for each kind

    @property
    def sizes(self) -> Array:
        return np.bincount(self.of, minlength=len(self.first))

    def stands(self, things: Array) -> Array:
        return self.first[self.of[things]] == things

    def then(self, further: "Kinds") -> "Kinds":
        return Kinds(further.of[self.of], self.first[further.first])


@dataclass(frozen=True)
class Folded:
    problem: Problem
    ranks: Kinds
    parties: Kinds
    links: Kinds

    def then(self, further: "Folded") -> "Folded":
        """What is left when this one's problem is folded further."""
        return Folded(
            further.problem,
            self.ranks.then(further.ranks),
            self.parties.then(further.parties),
            self.links.then(further.links),
        )


def leave_unfolded(problem: Problem) -> Folded:
    things = problem.roles, problem.traffic.parties, problem.traffic.capacities
    numbers = (np.arange(len(each)) for each in things)
    return Folded(problem, *(Kinds(own, own) for own in numbers))


def fold(problem: Problem) -> Folded:
    traffic = problem.traffic
    if (traffic.tasks["draws"] > 1).any():
        return leave_unfolded(problem)
    ranks, parties, tasks, routes, links = _find_kinds(problem)

    seats = problem.seats[ranks.stands(problem.seats["rank"])]
    seats["rank"], seats["party"] = ranks.of[seats["rank"]], parties.of[seats["party"]]

    kept = traffic.tasks[tasks.first]
    kept["party"] = parties.of[kept["party"]]
    routed = kept["route"] != NONE
    kept["route"][routed] = routes.of[kept["route"][routed]]
    kept["copies"][routed] *= tasks.sizes[routed] / routes.sizes[kept["route"][routed]]

    edges = traffic.edges[tasks.stands(traffic.edges["child"])]
    edges["parent"] = tasks.of[edges["parent"]]
    edges["child"] = tasks.of[edges["child"]]
    _, distinct = classes(fingerprint(edges["parent"], edges["child"], edges["lag"]))

    smaller = replace(
        problem,
        roles=problem.roles[ranks.first],
        factors=problem.factors[ranks.first],
        noise_at=problem.noise_at[ranks.first],
        seats=seats,
        traffic=Traffic(
            parties=traffic.parties[parties.first],
            tasks=kept,
            edges=edges[distinct],
            capacities=traffic.capacities[links.first],
            routes=_fold_loads(traffic.routes, routes, links),
            tolls=_fold_loads(traffic.tolls, routes, ranks),
            max_rates=traffic.max_rates[routes.first],
            is_queued=traffic.is_queued,
        ),
    )
    return Folded(smaller, ranks, parties, links)


def _fold_loads(
    loads: sparse.csr_array, routes: Kinds, links: Kinds
) -> sparse.csr_array:
    """The load that all the routes of a kind put on one link of a kind."""
    kept = loads[routes.first].tocoo()
    kind = links.of[kept.col]
    weights = kept.data * routes.sizes[kept.row] / links.sizes[kind]
    shape = len(routes.first), len(links.first)
    return sparse.csr_array((weights, (kept.row, kind)), shape)


def _find_kinds(problem: Problem) -> list[Kinds]:
    traffic, seats = problem.traffic, problem.seats
    tasks, edges = traffic.tasks, traffic.edges
    colours = [
        fingerprint(0, problem.roles, problem.noise_at, *problem.factors.T),
        fingerprint(1, traffic.parties["call"], traffic.parties["steps"]),
        fingerprint(
            2, *(tasks[f] for f in ("delay_s", "first_delay_s", "work", "copies"))
        ),
        fingerprint(3, traffic.max_rates),
        fingerprint(4, traffic.capacities),
    ]
    starts = offsets([len(part) for part in colours])
    rank, party, task, route, link, _ = starts
    routed = np.flatnonzero(tasks["route"] != NONE)
    hops, tolls = traffic.routes.tocoo(), traffic.tolls.tocoo()
    ties = [
        (rank + seats["rank"], party + seats["party"], seats["slot"]),
        (party + tasks["party"], task + np.arange(len(tasks)), np.zeros(len(tasks))),
        (task + edges["parent"], task + edges["child"], edges["lag"]),
        (task + routed, route + tasks["route"][routed], np.zeros(len(routed))),
        (route + hops.row, link + hops.col, hops.data),
        (route + tolls.row, rank + tolls.col, tolls.data),
    ]
    one, other, values = (np.concatenate(part) for part in zip(*ties, strict=True))
    labels = fingerprint(values)
    refined = refine(
        np.concatenate(colours),
        source=np.concatenate([one, other]),
        target=np.concatenate([other, one]),
        labels=np.concatenate([labels, ~labels]),
    )
    return [Kinds(*classes(part)) for part in np.split(refined, starts[1:-1])]
