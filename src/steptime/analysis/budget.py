"""How long a whole run takes, with its checkpoints and its failures."""

import math

from steptime.errors import InvalidScenario
from steptime.study.training import Budget

DAY_S, HOUR_S = 86400, 3600


def campaign(budget: Budget, tokens_per_s: float, gpus: int) -> dict[str, float | None]:
    """Failures come at random, and lose the work since the last checkpoint (Daly, 2006)."""
    interval_s = budget.checkpoint_interval
    pause_s = budget.checkpoint_time
    goodput = 1.0
    if budget.gpu_mtbf:
        from scipy import special  # It is slow to load, and few studies need it.

        mtbf_s = budget.gpu_mtbf / gpus
        if max(pause_s + (interval_s or 0), budget.restart_time) > 20 * mtbf_s:
            raise InvalidScenario(
                f"budget: the job fails every {mtbf_s:.3g} s, so it would never reach a "
                "checkpoint; check gpu_mtbf, which is for one GPU"
            )
        cost = max(pause_s / mtbf_s, 1e-12)
        interval_s = interval_s or mtbf_s * (
            1 + special.lambertw(-math.exp(-1 - cost)).real
        )
        attempts = math.expm1((interval_s + pause_s) / mtbf_s)
        goodput = interval_s / (
            mtbf_s * math.exp(budget.restart_time / mtbf_s) * attempts
        )
    elif interval_s:
        goodput = interval_s / (interval_s + pause_s)
    total_s = budget.tokens / tokens_per_s / goodput
    return {
        "days": total_s / DAY_S,
        "gpu_hours": total_s * gpus / HOUR_S,
        "goodput": goodput,
        "checkpoint_interval_s": interval_s,
    }
