"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from studies import training

from steptime.pipeline.local import run_lines
from steptime.pipeline.planning import plan_scenarios
from steptime.study.reader import expand_study

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("[!.]*/*.md"), *ROOT.glob("docs/*/*.md")]
EXAMPLES = [
    pytest.param(text, id=f"{page.stem}-{number}")
    for page in sorted(PAGES)
    for number, text in enumerate(
        re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
    )
    if not re.search(r"\.(txt|yaml|json)\b", text)  # These need the reader's own files.
]


@pytest.mark.parametrize("text", EXAMPLES)
def test_an_example_runs(text):
    example = YAML(typ="safe").load(text)
    is_whole = "workload" in example or "jobs" in example
    rest = training(64, parallel={"zero": 0})
    study = example if is_whole else rest | example
    (_, first, _), *_ = run_lines(
        plan_scenarios("s", expand_study("s", study, Path(), {})[:1])
    )
    assert first["step_time_s"] > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()
    ):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings
            ]
