"""Running ranks that meet in every layer as one.

A tensor group can go on only when all its members have their inputs, so little is lost by
giving it one program counter, and having each of its ops wait for all its members' parties.
Unlike folding this is not exact, but it works where hashing has made every rank unique.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from steptime.arrays import Array, classes, fingerprint
from steptime.engine.folding import Folded, Kinds, leave_unfolded
from steptime.engine.problem import Problem


def in_lockstep(problem: Problem, team: Array) -> Folded:
    """Merge the ranks of each team, if they compute alike. Tasks may have no parents."""
    from scipy.sparse import csgraph  # It is slow to load, and few runs need it.

    alike = Kinds(*classes(fingerprint(team, problem.roles, *problem.factors.T)))
    is_whole = alike.sizes[alike.of] == np.bincount(team)[team]
    ranks = Kinds(*classes(np.where(is_whole, alike.of, -1 - np.arange(len(team)))))

    seats, traffic = problem.seats.copy(), problem.traffic
    seats["rank"] = ranks.of[seats["rank"]]
    seat, distinct = classes(fingerprint(seats["rank"], seats["slot"]))
    shared = seats["party"], seats["party"][distinct][seat]
    ties = sparse.coo_array((np.ones(len(seats)), shared), (len(traffic.parties),) * 2)
    parties = Kinds(*classes(csgraph.connected_components(ties, directed=False)[1]))
    seats = seats[distinct]
    seats["party"] = parties.of[seats["party"]]

    tasks = traffic.tasks[np.argsort(parties.of[traffic.tasks["party"]], kind="stable")]
    tasks["party"] = parties.of[tasks["party"]]
    mean = sparse.csr_array(
        (1 / ranks.sizes[ranks.of], (np.arange(len(team)), ranks.of))
    )
    noise, noise_at = _slowest_noise(problem, ranks)
    merged = replace(
        problem,
        roles=problem.roles[ranks.first],
        factors=problem.factors[ranks.first],
        noise=noise,
        noise_at=noise_at,
        seats=seats,
        traffic=replace(
            traffic,
            parties=traffic.parties[parties.first],
            tasks=tasks,
            tolls=traffic.tolls @ mean,
        ),
    )
    return Folded(merged, ranks, parties, leave_unfolded(problem).links)


def _slowest_noise(problem: Problem, ranks: Kinds) -> tuple[Array, Array]:
    """A row of draws for each size of team, each draw the largest of that many."""
    (draws,), (sizes, row) = problem.noise, np.unique(ranks.sizes, return_inverse=True)
    # The largest of n draws has the quantile that one has, to the power of 1 / n.
    quantile = (np.argsort(np.argsort(draws)) + 0.5) / len(draws)
    picks = (quantile ** (1 / sizes[:, np.newaxis]) * len(draws)).astype(np.int64)
    return np.sort(draws)[picks], problem.noise_at[ranks.first] + row * len(draws)
