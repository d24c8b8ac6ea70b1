"""Max-min fair rates, solved again only where something changed."""

import numpy as np

from steptime.compiled import routine
from steptime.engine.heap import least_key, pop, put
from steptime.engine.network import Network, catch_up, expect_end, mark_stale
from steptime.engine.problem import NONE

# However heavy its tolls, a link keeps this much capacity, so that its flows end.
LEAST_CAPACITY = 0.01
ROUNDING = 1e-12
# A few routes seldom disturb those beyond their own links. A crowd nearly always does.
LOCAL_ROUNDS, MOST_LOCAL_ROUTES = 4, 32


@routine
def update_rates(net: Network) -> None:
    clock = net.clock[0]
    while clock.stale:  # New rates change the tolls, and so make more routes stale.
        seeds = 0
        while clock.stale:
            clock.stale -= 1
            index = net.stale[clock.stale]
            if not net.routes[index].stale:
                continue
            rate = _rate_alone(net, index)
            if rate >= 0:
                _set_rate(net, index, rate)
            else:
                net.component[seeds] = index
                seeds += 1
        if seeds:
            _solve(net, seeds)
    clock.floor = clock.solve_by_s = np.inf


@routine
def _solve(net: Network, found: int) -> None:
    """Solve the routes found with all others held, and widen that until it is fair."""
    clock, tried, rounds = net.clock[0], 0, LOCAL_ROUNDS
    while found > tried:
        rounds *= found <= MOST_LOCAL_ROUTES
        clock.visit += 1
        for at in range(found):
            net.routes[net.component[at]].visit = clock.visit
        _gather(net, found, np.inf if rounds else clock.floor)
        _fill(net)
        tried = found
        if rounds:
            found, rounds = _add_unfair(net, found), rounds - 1


@routine
def _add_unfair(net: Network, solved: int) -> int:
    """Add the routes of each link that no longer holds back a route that it limited.

    Rates are fair if each route's limit is a full link on which no route is faster.
    """
    visit, found = net.clock[0].visit, solved
    for position in range(solved):
        route = net.routes[net.component[position]]
        for own in range(route.first_hop, route.end_hop):
            index = net.hops[own].link
            link = net.links[index]
            if link.visit != visit:
                continue
            link.visit, fastest, slowest_limited, at = 0, 0.0, np.inf, link.head
            while at != NONE:
                sharer = net.routes[net.hops[at].route]
                fastest, at = max(fastest, sharer.rate), net.hops[at].next
                if sharer.limit == index:
                    slowest_limited = min(slowest_limited, sharer.rate)
            is_full = link.spare <= ROUNDING * link.capacity
            if slowest_limited == np.inf or (
                is_full and slowest_limited >= fastest * (1 - ROUNDING)
            ):
                continue
            at = link.head
            while at != NONE:
                hop = net.hops[at]
                if net.routes[hop.route].visit != visit:
                    net.routes[hop.route].visit, net.component[found] = visit, hop.route
                    found += 1
                at = hop.next
    return found


@routine
def _rate_alone(net: Network, index: int) -> float:
    """The route's rate if no other uses its links, as is usual, or else -1."""
    route = net.routes[index]
    rate, limit = 0.0 if route.head == NONE else route.max_rate, NONE
    for at in range(route.first_hop, route.end_hop):
        hop = net.hops[at]
        link = net.links[hop.link]
        if link.head != NONE:
            if link.head != at or hop.next != NONE:
                return -1.0
            most = max(link.capacity, LEAST_CAPACITY) / (hop.weight * route.flows)
            if most < rate:
                rate, limit = most, hop.link
    route.limit = limit
    return rate


@routine
def _gather(net: Network, found: int, floor: float) -> None:
    """Queue the links of the routes found, and of those they meet that reach `floor`."""
    done, visit = 0, net.clock[0].visit
    while done < found:
        index = net.component[done]
        done += 1
        route = net.routes[index]
        route.settled = False
        if route.head == NONE:
            _set_rate(net, index, 0.0)
        # Links that it need not share are one limit of its own, and stay off the heap.
        most, route.limit = route.max_rate, NONE
        for own in range(route.first_hop, route.end_hop):
            link = net.links[net.hops[own].link]
            if link.visit == visit or link.head == NONE:
                continue
            link.visit, link.demand, link.unsettled = visit, 0.0, 0
            link.spare = max(link.capacity, LEAST_CAPACITY)
            at = link.head
            while at != NONE:
                hop = net.hops[at]
                sharer = net.routes[hop.route]
                at = hop.next
                if sharer.rate < floor and sharer.visit != visit:
                    link.spare -= hop.weight * sharer.flows * sharer.rate
                    continue
                link.demand += hop.weight * sharer.flows
                link.unsettled += 1
                if sharer.visit != visit:
                    sharer.visit = visit
                    net.component[found] = hop.route
                    found += 1
            link.spare = max(link.spare, 0.0)
            if link.unsettled > (not route.settled):
                put(net.bottlenecks, net.hops[own].link, link.spare / link.demand)
            elif link.unsettled and link.spare < most * link.demand:
                most, route.limit = link.spare / link.demand, net.hops[own].link
        if most < np.inf and not route.settled:
            put(net.bottlenecks, len(net.links) + index, most)


@routine
def _fill(net: Network) -> None:
    """Raise all rates together, and settle each route at the first limit it meets."""
    while least_key(net.bottlenecks) < np.inf:
        level = least_key(net.bottlenecks)
        item = pop(net.bottlenecks)
        if item >= len(net.links):
            index = item - len(net.links)
            _settle(net, index, level, net.routes[index].limit)
            continue
        link = net.links[item]
        if link.unsettled == 0:
            continue
        # A link's share only grows as routes settle, so its key is updated lazily.
        if link.demand > 0 and link.spare / link.demand > level * (1 + 1e-13):
            put(net.bottlenecks, item, link.spare / link.demand)
            continue
        at = link.head
        while at != NONE:
            _settle(net, net.hops[at].route, level, item)
            at = net.hops[at].next


@routine
def _settle(net: Network, index: int, rate: float, limit: int) -> None:
    route = net.routes[index]
    if route.settled:
        return
    for at in range(route.first_hop, route.end_hop):
        link = net.links[net.hops[at].link]
        demand = net.hops[at].weight * route.flows
        link.spare -= demand * rate
        link.demand -= demand
        link.unsettled -= 1
    route.limit = limit
    # Others may leave a newcomer nothing, until the next round makes room.
    _set_rate(net, index, max(rate, 1e-30))


@routine
def _set_rate(net: Network, index: int, rate: float) -> None:
    route, now_s = net.routes[index], net.clock[0].now_s
    route.settled = True
    if rate == route.rate and not route.stale:
        return
    catch_up(route, now_s)
    route.rate, route.stale = rate, False
    if route.head != NONE:
        expect_end(net, index)
    change = rate * route.flows - route.tolled_rate
    route.tolled_rate += change
    for at in range(route.first_toll, route.end_toll):
        link = net.links[net.tolls[at].link]
        link.capacity -= change * net.tolls[at].weight
        if link.head != NONE:
            mark_stale(net, net.hops[link.head].route, 0.0, 0.0)
