"""What the results rest on: settings, versions, inputs and the model's limits."""

from collections.abc import Iterator

from steptime.files.yaml import yaml_text
from steptime.output.columns import Column
from steptime.output.report.blocks import Code, Drawn, Note, Notes, Section, Table
from steptime.output.report.results import Results, Run

PROVENANCE = Section[Results]("Settings and limits")

NETWORK = Note(
    "Network",
    "Links are shared max-min fairly. There are no packets, queues, PFC or congestion "
    "control, so congested fabrics come out faster than they are.",
)
COMPUTE = Note(
    "Compute",
    "Kernel times come from a fitted model of the GPU and the software stack. A run "
    "whose recipe differs from the study's can be 20% off or more.",
)
MEASURED = Note(
    "Measured runs",
    "Only the ranks and steps in the traces count, with the profiler's own overhead. A "
    "trace shows neither links nor memory.",
)
UNCALIBRATED = Note(
    "Uncalibrated GPU",
    "A GPU here has only its data sheet, with the efficiencies of its generation; "
    "steptime calibrate can fit it.",
    "bad",
)


@PROVENANCE.add
def settings(results: Results) -> Iterator[Drawn]:
    def folded(run: Run, column: str, title: str) -> Code:
        lines = yaml_text(run.parsed(column)).splitlines()
        return Code(f"{run.line['name']}, {title}", lines)

    simulated = [run for run in results.runs if not run.is_measured]
    yield from (folded(run, "given", "as a study") for run in simulated)
    yield from (folded(run, "settings", "with every default") for run in simulated[:1])


@PROVENANCE.add
def versions(results: Results) -> Iterator[Drawn]:
    (about,) = results.rows("about")
    packages = ", ".join(
        f"{r['package']} {r['version']}" for r in results.rows("versions")
    )
    own = f"{about['steptime_version']}, code {about['code_digest']}"
    yield Notes("Versions", [Note("steptime", own), Note("With", packages)])
    columns = {"path": Column("File"), "digest": Column("Hash")}
    yield Table("Inputs", columns, results.rows("inputs"))


@PROVENANCE.add
def limits(results: Results) -> Iterator[Drawn]:
    notes = [NETWORK] * bool(results.ranked)
    notes += [COMPUTE] * any(line["mfu"] for line in results.ranked)
    notes += [MEASURED] * bool(results.measured)
    if any(line["is_calibrated"] == 0 for line in results.ranked):
        notes.append(UNCALIBRATED)
    yield Notes("Limits of the model", notes)
