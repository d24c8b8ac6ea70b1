"""Every algorithm, and building the one that was chosen."""

from typing import NamedTuple

import numpy as np

# Importing a module enters its algorithms in the catalogue.
from steptime.collectives import direct, nvls, rings, trees  # noqa: F401
from steptime.collectives.catalogue import ALGORITHMS, Request
from steptime.collectives.graph import FlowGraph, Shape
from steptime.collectives.plugins import plugged_in
from steptime.errors import InputError, suggest
from steptime.study.simulation import Collectives


class Choice(NamedTuple):
    algorithm: str
    protocol: str | None = None
    channels: int = 1
    steps: int = 1


def build(shape: Shape, name: str, request: Request) -> FlowGraph:
    if name == "none":
        return direct.alone()
    if name == "transfer":
        graph = direct.transfer()
    else:
        graph = ALGORITHMS[name, request.collective].build(shape, request)
    if request.pxn:
        source, destination = graph.flows["source"], graph.flows["destination"]
        members = np.maximum(source, destination) < len(shape)
        graph.flows["via"][members] = shape.relay(source[members], destination[members])
    return graph


def check_names(settings: Collectives) -> None:
    with plugged_in(settings.plugin):
        names = ["auto", *dict.fromkeys(name for name, _ in ALGORITHMS)]
    for forced in (settings, *settings.rules):
        if forced.algorithm not in names:
            hint = suggest(forced.algorithm, names)
            raise InputError(
                f"collectives: algorithm cannot be {forced.algorithm!r}; {hint}"
            )
