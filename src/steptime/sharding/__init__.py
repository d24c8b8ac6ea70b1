"""The search for a way to split each operator of a graph over the devices."""
