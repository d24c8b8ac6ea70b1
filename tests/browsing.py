"""Running a study in this process, and a browser to look at what it wrote."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright
from studies import write
from trace_files import Kineto, notes

from steptime.pipeline.aggregation import aggregate
from steptime.pipeline.study_plans import plan_file


def aggregated(folder, study):
    """The plan of a study, whose database is now in the folder."""
    plan = plan_file(write(folder / "study.yaml", study), [], folder / "store")
    aggregate(plan, {}, folder)
    return plan


def profiled(folder):
    """Three steps on four ranks, each a product and an all-reduce that overlaps it."""
    for rank in range(4):
        trace = Kineto(rank, 4)
        for step in range(3):
            at = 1000 * step
            trace.step(step, at, at + 1000)
            trace.kernel("gemm", at + 10, at + 20, at + 600 + rank)
            trace.call(at + 30, at + 500, at + 900, notes("allreduce", 2**20, range(4)))
        trace.write(folder)
    return str(folder)


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "these tests need Chromium: apt-get install chromium"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[offline])
        yield browser
        browser.close()
