"""A pipeline's stages: when each works, and what it holds."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import altair as alt
import numpy as np

from steptime.memory import needed_bytes
from steptime.output import charts, formats
from steptime.output.report.blocks import Drawn, Figure, Section
from steptime.output.report.drawing import NOTE, ROWS, WIDE, colours, time_axis
from steptime.output.report.results import Row, Run

STAGES = Section[Run]("Pipeline and memory")

MOST_PASSES, MOST_SLICES = 1500, 120
MIXED = "several phases"
PHASES = {
    "input": charts.SLATE,
    "forward": charts.SKY,
    "recompute": charts.YELLOW,
    "backward": charts.BLUE,
    "input_grad": "#004a75",
    "weight_grad": charts.GREEN,
    "optimizer": charts.ORANGE,
    MIXED: "#7f9fb8",
}
TENSORS, SLACK = "Tensors", "Runtime and slack"


@STAGES.add
def gantt(run: Run) -> Iterator[Drawn]:
    passes = run.rows(
        "passes",
        "stage, micro_batch, phase, start_s, end_s",
        "AND job = 0 AND coalesce(iteration, 0) = 0 AND phase IS NOT NULL "
        "ORDER BY stage, start_s, rowid",
    )
    if not passes:
        return
    lanes = [list(lane) for _, lane in itertools.groupby(passes, lambda p: p["stage"])]
    end_s = max(each["end_s"] for each in passes)
    caption = (
        "The first step, on the last rank of each stage to finish. Gaps are waits."
    )
    if len(passes) > MOST_PASSES:
        caption += (
            f" Its {len(passes):,} passes are too many to draw, so they are merged."
        )
        # A slice that is shorter than a few passes would show their beat as noise.
        slices = min(MOST_SLICES, max(len(passes) // len(lanes) // 3, 20))
        edges_s = np.linspace(0, end_s, slices + 1).tolist()
        passes = [each for lane in lanes for each in _merged(lane, edges_s)]
    rows = [each | {"note": _described(each)} for each in passes]
    step = max(min(26, 384 // len(lanes)), 3)
    base = alt.Chart(ROWS, width=WIDE, height=alt.Step(step)).encode(
        alt.Y("stage:O")
        .scale(paddingInner=0.15)
        .axis(
            title="Stage",
            labelOverlap=True,
            labelSeparation=4,
            ticks=False,
            domain=False,
        ),
        NOTE,
    )
    start = alt.X("start_s:Q").scale(nice=False).axis(time_axis(end_s, "Time"))
    bars = base.mark_rect(stroke="white", strokeWidth=0.4).encode(
        start, alt.X2("end_s:Q"), colours("phase", PHASES, rows)
    )
    numbers = (
        base.mark_text(fontSize=10, color="white")
        .encode(alt.X("middle_s:Q"), alt.Text("micro_batch:N"))
        .transform_calculate(middle_s="(datum.start_s + datum.end_s) / 2")
        .transform_filter(
            f"isValid(datum.micro_batch) && {step} > 12 && "
            f"datum.end_s - datum.start_s > {13 * end_s / WIDE}"
        )
    )
    yield Figure("Pipeline schedule", bars + numbers, rows, caption=caption)


def _described(each: Row) -> str:
    batch = (
        "" if each["micro_batch"] is None else f" of micro-batch {each['micro_batch']}"
    )
    length = formats.duration(each["end_s"] - each["start_s"])
    return f"Stage {each['stage']}, {each['phase']}{batch}: {length}"


def _merged(lane: list[Row], edges_s: list[float]) -> Iterator[Row]:
    """Each slice of time is idle, mostly one phase, or mixed. Alike neighbours join."""
    times_s = np.array([[each["start_s"], each["end_s"]] for each in lane])
    phase = np.array([each["phase"] for each in lane])
    before_s = np.clip(np.array(edges_s)[:, None], *times_s.T) - times_s[:, 0]
    names = np.unique(phase)
    busy_s = np.diff([before_s[:, phase == name].sum(axis=1) for name in names])
    total_s = busy_s.sum(axis=0)
    label = np.where(busy_s.max(axis=0) > 0.9 * total_s, names[busy_s.argmax(0)], MIXED)
    label[total_s < 0.4 * total_s.max()] = ""
    for name, run in itertools.groupby(range(len(label)), label.tolist().__getitem__):
        slices = list(run)
        if name:
            start_s, end_s = edges_s[slices[0]], edges_s[slices[-1] + 1]
            yield lane[0] | {
                "micro_batch": None,
                "phase": name,
                "start_s": start_s,
                "end_s": end_s,
            }


@STAGES.add
def memory(run: Run) -> Iterator[Drawn]:
    peaks: dict[int, int] = defaultdict(int)
    for seat in run.seats:
        if seat["job"] == 0 and seat["peak_memory_bytes"]:
            peaks[seat["stage"]] = max(peaks[seat["stage"]], seat["peak_memory_bytes"])
    if not peaks:
        return
    capacity_gib = _capacity_gib(run)
    rows = [
        {
            "stage": stage,
            "use": use,
            "size_gib": size_bytes / 2**30,
            "note": f"Stage {stage}, {use.lower()}: {formats.size(size_bytes)}",
        }
        for stage, peak in sorted(peaks.items())
        for use, size_bytes in [(TENSORS, peak), (SLACK, needed_bytes(peak) - peak)]
    ]
    bars = (
        alt.Chart(ROWS, width=min(WIDE, 200 + 120 * len(peaks)), height=170)
        .mark_bar()
        .encode(
            alt.X("stage:O")
            .scale(paddingInner=0.25, paddingOuter=0.3)
            .axis(title="Stage", labelAngle=0, labelOverlap=True, labelSeparation=4),
            alt.Y("size_gib:Q").axis(title="Memory (GiB)", tickCount=5),
            colours("use", {TENSORS: charts.BLUE, SLACK: charts.GREY}, rows),
            alt.Order("use:O").sort("descending"),
            NOTE,
        )
    )
    caption, layers = "The peak on each stage's fullest GPU.", [bars]
    if capacity_gib:
        caption += f" The dashed line is what a GPU has: {capacity_gib:.4g} GiB."
        line = alt.Chart(ROWS).mark_rule(
            color=charts.RED, strokeDash=[5, 3], aria=False
        )
        layers.append(
            line.transform_aggregate(rows="count()").encode(y=alt.datum(capacity_gib))
        )
    yield Figure("Memory by stage", alt.layer(*layers), rows, caption=caption)


def _capacity_gib(run: Run) -> float | None:
    """A job names its GPU only where its kernels are modelled."""
    job = run.parsed("settings")["program"]["jobs"][0]
    for part in job.values():
        if isinstance(part, dict) and "processor" in part:
            return float(part["processor"]["memory"].removesuffix(" B")) / 2**30
    return None
