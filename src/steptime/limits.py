"""Sizes past which input is refused at once, rather than left to exhaust memory."""

from steptime.errors import InputError

FILE_BYTES = 256 * 2**20
TRACE_BYTES = 2 * 2**30
SCENARIOS = 100_000
GPUS = 2**20
LINKS = 20_000_000
OPS = 20_000_000
CONNECTIONS = 40_000_000
FLOWS = 500_000_000
EXPORTED_FLOWS = 20_000_000
RANK_OPS = 2_000_000_000
# Of the sharding search.
OPERATORS = 20_000
STRATEGIES = 5_000
LAYOUT_PAIRS = 300_000
FOLD_CELLS = 8_000_000
SEARCH_CELLS = 200_000_000
FRONT_ENTRIES = 30_000_000
RECURSIVE_DEVICES = 1024


def check_limit(count: float, limit: int, what: str, mend: str) -> None:
    if count > limit:
        raise InputError(f"{count:,.0f} {what} is over the limit of {limit:,}; {mend}")
