"""A cluster's network in the few figures that a search can afford to consult."""

from steptime.settings.base import Settings
from steptime.settings.numbers import Count
from steptime.settings.units import Bandwidth, Duration
from steptime.vocabulary import Collective, bus_factor


class Interconnect(Settings):
    """It knows of no contention: only a simulation does."""

    domain: Count  # GPUs that reach each other without a NIC
    inner_bandwidth: Bandwidth  # that one GPU achieves within its domain
    outer_bandwidth: Bandwidth  # and beyond it
    latency: Duration  # of starting and ending a collective
    inner_latency: Duration  # of one hop
    outer_latency: Duration

    def latency_s(self, collective: Collective, members: int, local: int) -> float:
        """Of a group that has `local` of its members in each domain."""
        domains = members // local
        if collective == "all_to_all":
            return self.latency + self.outer_latency * (domains > 1)
        # A sum goes up a tree and down again; the others go round a ring.
        is_sum = collective == "all_reduce"
        outer_hops = (domains - 1).bit_length() if is_sum else domains - 1
        inner_hops = local - 1 if is_sum else members - domains
        hops_s = inner_hops * self.inner_latency + outer_hops * self.outer_latency
        return self.latency + (1 + is_sum) * hops_s

    def s_per_byte(self, collective: Collective, members: int, local: int) -> float:
        inner_s = bus_factor(collective, members) / self.inner_bandwidth
        if local == members:
            return inner_s
        if collective == "all_to_all":
            return max(inner_s, (1 - local / members) / self.outer_bandwidth)
        # Rings leave a domain by the NICs of all its members.
        outer_s = bus_factor(collective, members) / (local * self.outer_bandwidth)
        return max(inner_s, outer_s)
