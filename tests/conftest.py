import os

from hypothesis import HealthCheck, settings

# As in the workflow's jobs. With more, the last bit of a sum can vary from run to run.
os.environ.setdefault("POLARS_MAX_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
