"""Calibrate on alternate sizes of each log: `python validation/nccl_logs.py FOLDER`.

Older logs do not say which collective they ran, so their names must end with it.
"""

import sys
import tempfile
from pathlib import Path
from typing import get_args

from steptime.cli.calibrate import calibrate_cluster
from steptime.vocabulary import Collective


def main(folder: Path) -> None:
    for log in sorted(folder.glob("*.log")):
        named = [name for name in get_args(Collective) if log.stem.endswith(name)]
        print(f"\n{log.name}")
        with tempfile.TemporaryDirectory() as scratch:
            collective = max(named, key=len, default=None)
            calibrate_cluster(
                [log], Path(scratch, "a.yaml"), collective, None, [], True
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
