"""Timings of the plan search."""

import time
from pathlib import Path

from cases import model
from peers import Rows

from steptime.pipeline.local import run_study
from steptime.search.pipelines import _passes_held
from steptime.search.screening import Screener
from steptime.search.space import Space
from steptime.study.reader import expand_study

# Its search of GPT-175B's plans on one core, as recorded on this kind of machine.
CALCULON_PLANS_PER_S = 160
SEARCHES = {
    "GPT-175B, 512 A100s": {
        "cluster": {"gpu": "A100", "gpus": 512},
        "model": "gpt3-175b",
        "training": {"seq_len": 2048, "global_batch": 1536},
    },
    "DeepSeek-V3, 2,048 H800s": {
        "cluster": {"gpu": "H800", "gpus": 2048},
        "model": "deepseek-v3",
        "training": {"seq_len": 4096, "global_batch": 15360, "precision": "fp8"},
    },
    "Llama 3 405B, 16,384 H100s": {
        "cluster": {"gpu": "H100", "gpus": 16384},
        "model": "llama3-405b",
        "training": {"seq_len": 8192, "global_batch": 2048},
    },
}


def plan_searches() -> Rows:
    next(run_study(model("llama3-8b", 16, 8192, 1)))  # It loads the kernels.
    for name, given in SEARCHES.items():
        study, start_s = given | {"search": "plan"}, time.process_time()
        about = next(run_study(study))["searches"].row(0, named=True)
        cpu_s, start_s = time.process_time() - start_s, time.process_time()
        _passes_held.cache_clear()
        (named,) = expand_study(name, study, Path(), {})
        plans = len(Screener(Space(named.scenario, named.search)).screen())
        plans_per_s = plans / (time.process_time() - start_s)
        yield {
            "work": name,
            "cpu_s": cpu_s,
            "plans": plans,
            "screened_per_s": plans_per_s,
            "calculon_per_s": CALCULON_PLANS_PER_S,
            "simulated": about["simulated"],
            "note": about["note"],
        }
