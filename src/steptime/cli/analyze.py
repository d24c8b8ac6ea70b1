"""`steptime analyze`."""

import json
import sys
import tempfile
from pathlib import Path

from steptime.cli.tables import Columns, print_table
from steptime.errors import InputError
from steptime.files.versions import watching
from steptime.output import formats
from steptime.output.database import query
from steptime.pipeline import jobs
from steptime.pipeline.configuration import STORE, check_name, plan_path
from steptime.pipeline.publishing import claim
from steptime.pipeline.records import RESULTS, save
from steptime.pipeline.study_plans import plan_whole
from steptime.study.reader import Study, validated
from steptime.study.reporting import MeasuredRun, Reporting

COLUMNS: Columns = {
    "rank": ("rank", formats.count),
    "step": ("step", formats.count),
    "step_time_s": ("time", formats.duration),
    "computation_s": ("computation", formats.duration),
    "communication_s": ("communication", formats.duration),
    "overlapped_s": ("overlapped", formats.duration),
    "free_s": ("free", formats.duration),
}
LINES = (
    "SELECT rank, iteration AS step, job AS model, step_s AS step_time_s, computation_s, "
    "communication_s, overlapped_s, free_s FROM steps"
)


def analyze_profiles(profiles: Path, name: str | None, as_json: bool) -> None:
    """Do the jobs of a study that has this one measured run."""
    path = profiles.resolve()
    name = name or (path.name if path.is_dir() else path.name.split(".")[0])
    check_name(profiles, name)
    database = RESULTS / name / "results.sqlite"
    if plan_path(name).exists():
        raise InputError(f"{database.parent}: is a study's; give another --name")
    with watching() as inputs:
        run = validated(MeasuredRun, {"profile": profiles}, Path())
    plan = plan_whole(path, Study([], {name: run}, Reporting(), {}, {}), inputs, STORE)
    plan.name = name
    claim(name)
    with tempfile.TemporaryDirectory() as folder:
        plan_file, draft = Path(folder, "plan.json"), str(Path(folder, database.name))
        save(plan_file, plan)
        save(plan_file.with_suffix(".shards"), [])
        jobs.aggregate(str(plan_file), draft)
        jobs.timelines(str(plan_file), draft, draft)
        jobs.report(name, draft)
    if as_json:
        print(*map(json.dumps, query(database, LINES)), sep="\n")
    else:
        print_table(query(database, LINES), COLUMNS)
        for row in query(
            database, "SELECT text FROM findings UNION ALL SELECT text FROM advice"
        ):
            print(row["text"])
    print(database.with_name("report.html"), file=sys.stderr)
