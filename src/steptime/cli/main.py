"""The `steptime` command. Commands import their own machinery, to keep --help quick."""

import atexit
import gc
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from steptime.errors import BAD_INPUT_STATUS, InputError

app = typer.Typer(
    help="Predict the step time and memory of distributed LLM training, with no GPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the study."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
ScenarioName = Annotated[
    str | None, typer.Option("--scenario", help="Its name, if there are several.")
]


class Measurements(StrEnum):
    COLLECTIVES = "collectives"
    KERNELS = "kernels"
    TRAINING = "training"


class Exports(StrEnum):
    FLOWS = "flows"
    TOPOLOGY = "topology"
    TIMELINE = "timeline"
    STEP_TRACE = "step-trace"
    CLUSTER_PARALLEL = "cluster-parallel"
    STEP_TIMES = "step-times"
    MATRIX = "matrix"
    END_TO_END = "end-to-end"


@app.callback()
def start() -> None:
    # The libraries make a million objects that last, and searching them for cycles, as they
    # load and again at the exit, is a fifth of a small run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A batch job's locale may lack µ.


@contextmanager
def refusing_bad_input() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(BAD_INPUT_STATUS) from None


@app.command()
def init(
    study: Annotated[Path, typer.Argument()] = Path("study.yaml"),
    megatron: Annotated[
        str | None, typer.Option(help="A Megatron-LM command line, or a file with one.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Write a study to start from."""
    from steptime.cli.init import write_study

    with refusing_bad_input():
        write_study(study, megatron, overrides or [])


@app.command()
def simulate(study: Path, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Simulate a study in this process and print its results. Writes nothing."""
    from steptime.cli.simulate import simulate_study

    with refusing_bad_input():
        simulate_study(study, overrides or [], as_json)


@app.command()
def shard(study: Path, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Search for the best split of each operator, and simulate it."""
    from steptime.cli.shard import shard_study

    with refusing_bad_input():
        shard_study(study, overrides or [], as_json)


@app.command()
def plan(
    study: Path,
    overrides: Overrides = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the winner as a study.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Search the parallel keys, micro_batch and recompute that a study leaves out."""
    from steptime.cli.plan import print_plans

    with refusing_bad_input():
        print_plans(study, overrides or [], output, as_json)


@app.command()
def validate(
    what: Annotated[
        list[Measurements] | None, typer.Argument(help="By default, all of them.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the error of the presets against published measurements."""
    from steptime.cli.validate import print_validation

    print_validation([each.value for each in what or Measurements], as_json)


@app.command()
def calibrate(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="nccl-tests logs, or studies with a measured_step_time."),
    ] = None,
    output: Output = Path("calibrated.yaml"),
    collective: Annotated[
        str | None, typer.Option(help="Of logs that do not say which they ran.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="Time kernels on it with PyTorch, as in cuda.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Fit a cluster to your own measurements, and write it as a preset."""
    from steptime.cli.calibrate import calibrate_cluster

    with refusing_bad_input():
        calibrate_cluster(
            files or [], output, collective, device, overrides or [], as_json
        )


@app.command()
def analyze(
    profiles: Annotated[Path, typer.Argument(help="A folder of traces, or one.")],
    name: Annotated[str | None, typer.Option(help="Write to results/NAME.")] = None,
    as_json: AsJson = False,
) -> None:
    """Analyse a measured run, and write its database, timeline and report."""
    from steptime.cli.analyze import analyze_profiles

    with refusing_bad_input():
        analyze_profiles(profiles, name, as_json)


@app.command()
def query(
    results: Annotated[Path, typer.Argument(help="Such as results/NAME.")],
    rank: Annotated[int | None, typer.Option(help="List its iterations.")] = None,
    iteration: Annotated[int | None, typer.Option(help="List its ranks.")] = None,
    model: Annotated[
        int | None, typer.Option(help="msprof's model id, or a job.")
    ] = None,
    scenario: ScenarioName = None,
) -> None:
    """Print msprof's cluster analysis of a rank or an iteration, as JSON."""
    from steptime.cli.query import query_results

    with refusing_bad_input():
        query_results(results, scenario, rank, iteration, model)


@app.command()
def compare(
    one: Annotated[Path, typer.Argument(help="Such as results/NAME.")],
    other: Annotated[Path, typer.Argument(help="The same study, run elsewhere.")],
    tolerance: Annotated[
        float, typer.Option(help="The share by which two numbers may differ.")
    ] = 1e-6,
    as_json: AsJson = False,
) -> None:
    """Check that two runs of a study agree. Exits with 1 if they do not."""
    from steptime.cli.compare import compare_results

    with refusing_bad_input():
        raise typer.Exit(not compare_results(one, other, tolerance, as_json))


@app.command()
def export(
    what: Exports,
    source: Annotated[Path, typer.Argument(help="A study, or measured profiles.")],
    output: Output,
    scenario: ScenarioName = None,
    overrides: Overrides = None,
) -> None:
    """Write a run's flows or timeline, or its results in SimAI's or msprof's formats."""
    from steptime.cli.export import export_run

    with refusing_bad_input():
        export_run(what.value, source, output, scenario, overrides or [])


@app.command()
def store(
    root: Annotated[Path, typer.Argument()] = Path("results/store"),
    clean: Annotated[
        bool, typer.Option("--clean", help="Remove what no study uses.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print the size of the workflow's store."""
    from steptime.cli.store import describe_store

    with refusing_bad_input():
        describe_store(root, clean, as_json)


@app.command(context_settings={"ignore_unknown_options": True})
def run(
    arguments: Annotated[list[str], typer.Argument(metavar="STUDY... [OPTION]...")],
    overrides: Overrides = None,
) -> None:
    """Run the workflow into ./results. Other options go to Snakemake."""
    from steptime.cli.run import run_workflow

    with refusing_bad_input():
        raise typer.Exit(run_workflow(arguments, overrides or []))
