# Each study NAME.yaml becomes results/NAME/. Stage results are shared between scenarios
# and studies in results/store/, and the jobs' own files are in results/.work/.
from pathlib import Path

from snakemake.utils import min_version

from steptime.pipeline import records, shards
from steptime.sources import digest

min_version("9.0")

HERE = Path(str(workflow.current_basedir))
STUDY_FOLDER = Path() if "studies" in config else HERE


configfile: HERE / "config" / "config.yaml"


JOBS = shards.plan_or_exit(config, STUDY_FOLDER, workflow.is_main_process)
IN_CONDA = "conda" in map(str, workflow.deployment_settings.deployment_method)
START_JOB = shards.python(IN_CONDA)


onstart:
    JOBS.watch()


rule all:
    input:
        checked=f"results/.work/checked/{digest(*JOBS.studies)}",
        shards=JOBS.manifests,


include: "workflow/rules/stages.smk"
include: "workflow/rules/outputs.smk"
