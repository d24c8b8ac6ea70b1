"""What the report leads with."""

import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from steptime.errors import listed
from steptime.output import formats
from steptime.output.columns import figures, filled
from steptime.output.report.advice import FAULTS
from steptime.output.report.blocks import Note
from steptime.output.report.breakdown import PALETTE, parts_of
from steptime.output.report.listing import setting
from steptime.output.report.results import Results, Row, Run
from steptime.output.scenarios import model_of, workloads_of

MOST_FAULTS, MOST_MODELS = 5, 4
LEAST_SAVING, COMPUTE_BOUND = 0.001, 0.85
KEY_FIGURES = figures(
    "step_time_s tokens_per_s tokens_per_s_per_gpu mfu bus_bandwidth_bytes_per_s "
    "peak_memory_bytes gpus cost days gpu_hours goodput error"
)


class Answer(NamedTuple):
    verdict: str
    line: Row
    parts: list[Row]
    notes: list[Note]


def key_figures(line: Row) -> list[tuple[str, str]]:
    return [
        (column.format(line[key]), column.title)
        for key, column in filled(KEY_FIGURES, [line]).items()
    ]


def answer(results: Results) -> Answer:
    run, ranked = results.runs[0], results.ranked
    line, among = run.line, f" of {len(ranked):,} scenarios"
    if run.is_measured:
        verdict = "A measured run"
    elif line["fits"] == 0:
        verdict = "No scenario fits in GPU memory. The fastest would be"
    elif len(ranked) == 1:
        verdict = "One scenario" + (
            ", which fits in GPU memory" if line["fits"] else ""
        )
    elif len(models := _best_of_each_model(results)) > 1:
        count = f"{len(ranked):,} scenarios of {len(models):,} models"
        verdict = f"{count}. The best for {_model(line)} is"
    elif all(each["bus_bandwidth_bytes_per_s"] for each in ranked):
        # The quickest of a sweep over sizes is only the smallest.
        line = max(ranked, key=lambda each: each["bus_bandwidth_bytes_per_s"])
        verdict = f"The highest bus bandwidth{among}"
    elif (fitting := sum(bool(each["fits"]) for each in ranked)) == len(ranked):
        verdict = f"All {fitting:,} scenarios fit in GPU memory. The best is"
    elif line["fits"]:
        verb = "fit" if fitting > 1 else "fits"
        verdict = f"{fitting:,}{among} {verb} in GPU memory. The best that fits is"
    else:
        verdict = f"The fastest{among}"
    run = Run(results, line)
    parts = [part | {"colour": PALETTE[part["part"]]} for part in parts_of(line)]
    notes = [
        *_peak_bandwidth(run),
        *_bottleneck(run),
        *_best_change(run),
        *_own_what_ifs(run),
        *_other_models(results, line),
        *_searches(results),
    ]
    notes += _faults(results)
    baselines = {each.get("baseline") for each in results.ranked}
    if lost := [each["name"] for each in results.refused if each["name"] in baselines]:
        text = f"Nothing is compared with {listed(lost)}, for want of a result."
        notes.append(Note("No baseline", text, "bad"))
    if failed := sum(each["status"] == "failed" for each in results.refused):
        text = f"{failed:,} of the scenarios failed, and might have been better."
        notes.append(Note("Incomplete", text, "bad"))
    return Answer(verdict, line, parts if line["compute_s"] else [], notes)


def _peak_bandwidth(run: Run) -> list[Note]:
    """Of a scenario that times several collectives, and so has no one bandwidth."""
    if run.line["compute_s"] or run.line["bus_bandwidth_bytes_per_s"]:
        return []
    rate = "bus_bandwidth_bytes_per_s"
    rest = f"AND job = 0 AND {rate} > 0 ORDER BY {rate} DESC LIMIT 1"
    return [
        Note(
            "Bus bandwidth",
            f"Up to {formats.bandwidth(row[rate])}, for the {row['collective']} of "
            f"{formats.size(row['size_bytes'])}.",
        )
        for row in run.rows("collectives", rest=rest)
    ]


def _bottleneck(run: Run) -> list[Note]:
    if not run.line["compute_s"] or not run.line["step_time_s"]:
        rest = "AND utilisation > 0 ORDER BY utilisation DESC LIMIT 1"
        return [
            Note(
                "Bottleneck",
                f"The busiest links are in the {link['tier']} tier, at "
                f"{link['utilisation']:.1%} of their capacity.",
            )
            for link in run.rows("links", rest=rest)
        ]
    compute, *losses = parts_of(run.line)
    text = f"Compute takes {compute['share']:.1%} of the step."
    if losses:
        worst = max(losses, key=lambda part: part["share"])
        name = worst["part"][0].lower() + worst["part"][1:]
        name = {"bubble": "the bubble", "host": "waiting for the host"}.get(
            name, f"{name} communication"
        )
        loss = f"The largest loss is {name}, at {worst['share']:.1%}."
        text = (
            f"{text} {loss}" if compute["share"] > COMPUTE_BOUND else f"{loss} {text}"
        )
    return [Note("Bottleneck", text)]


def _best_change(run: Run) -> list[Note]:
    tried = run.rows(
        "what_ifs", rest="AND kind = 'setting' ORDER BY saving DESC, rowid"
    )
    for row in tried:
        if row["saving"] >= LEAST_SAVING and row["fits"] != 0:
            text = f"{row['change']} saves {row['saving']:.1%}."
            return [Note("Best change", text, "good")]
    text = "No change that was simulated both saves time and fits."
    return [Note("Best change", text)] if tried else []


def _own_what_ifs(run: Run) -> Iterator[Note]:
    for row in run.rows("what_ifs", rest="AND kind = 'case' ORDER BY rowid"):
        if row["reason"]:
            yield Note("What if", f"{row['change']} cannot be: {row['reason']}.", "bad")
            continue
        step, change = formats.duration(row["step_time_s"]), 1 - row["saving"]
        of_step = row["step_time_s"] / (run.line["step_time_s"] or 1)
        unit = "" if math.isclose(of_step, change) else " for each token"
        text = f"With {row['change']}, a step takes {step} ({formats.change(change)}{unit})"
        if row["days"]:
            text += f", and the run {formats.decimal(row['days'])} days"
        yield Note(
            "What if", text + (". It does not fit." if row["fits"] == 0 else ".")
        )


def _best_of_each_model(results: Results) -> list[Row]:
    best: dict[Hashable, Row] = {}
    for line in results.ranked:
        best.setdefault(model_of(line), line)
    return list(best.values())


def _model(line: Row) -> str:
    if not line["parameters"]:
        return " ".join(map(setting, workloads_of(line))) or "the study's own workload"
    size = f"{line['parameters'] / 1e9:,.4g} billion parameters"
    name = line.get("model") or "{"
    return size if name.startswith("{") else f"{name} ({size})"


def _other_models(results: Results, leader: Row) -> Iterator[Note]:
    best = _best_of_each_model(results)
    others = [line for line in best if model_of(line) != model_of(leader)]
    for line in others[:MOST_MODELS]:
        text = f"The best for {_model(line)} is {line['name']}, at "
        text += f"{formats.duration(line['step_time_s'])} a step"
        if line["mfu"]:
            text += f" and {line['mfu']:.1%} MFU"
        yield Note(
            "Other model", text + (". It does not fit." if line["fits"] == 0 else ".")
        )


def _searches(results: Results) -> list[Note]:
    found = [row for row in results.rows("searches") if row["note"]]
    # With several, each note is in their table.
    return [Note("Search", row["note"]) for row in found if len(found) == 1]


def _faults(results: Results) -> list[Note]:
    order = {line["scenario"]: at for at, line in enumerate(results.ranked)}
    found: dict[tuple[str, int | None], list[Row]] = {}
    rows = results.rows(
        "findings",
        "SELECT scenario, name, kind, rank, text FROM findings "
        "JOIN scenarios USING (scenario) ORDER BY findings.rowid",
    )
    for row in sorted(rows, key=lambda row: order.get(row["scenario"], -1)):
        if row["kind"] in FAULTS:
            found.setdefault((row["kind"], row["rank"]), []).append(row)
    notes = []
    for first, *others in list(found.values())[:MOST_FAULTS]:
        more = len({row["scenario"] for row in others} - {first["scenario"]})
        where = f" Seen in {first['name']}" + (f" and {more} more." if more else ".")
        text = first["text"] + where * (len(results.lines) > 1)
        notes.append(Note(FAULTS[first["kind"]], text, "bad"))
    return notes
