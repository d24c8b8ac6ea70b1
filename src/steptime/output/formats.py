"""Numbers as people read them."""

NOTHING = "–"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    scale, unit = time_unit(seconds)
    return f"{seconds / scale:.4g} {unit}" if seconds < 1e4 else f"{seconds:,.0f} s"


def time_unit(seconds: float) -> tuple[float, str]:
    if seconds >= 1 or seconds == 0:
        return 1, "s"
    return (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")


def size(size_bytes: float | None) -> str:
    if size_bytes is None:
        return NOTHING
    power = min(max(int(size_bytes).bit_length() - 1, 0) // 10, 4)
    return f"{size_bytes / 1024**power:.4g} {['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}"


def bandwidth(bytes_per_s: float | None) -> str:
    return NOTHING if bytes_per_s is None else f"{bytes_per_s / 1e9:,.1f} GB/s"


def percent(fraction: float | None) -> str:
    return NOTHING if fraction is None else f"{fraction:.1%}"


def count(number: float | None) -> str:
    return NOTHING if number is None else f"{number:,.0f}"


def yes_no(answer: bool | None) -> str:
    return NOTHING if answer is None else "yes" if answer else "no"


def times(ratio: float | None) -> str:
    return NOTHING if ratio is None else f"{ratio:.2f}×"


def change(ratio: float | None) -> str:
    return NOTHING if ratio is None else f"{round(ratio - 1, 3) + 0.0:+.1%}"


def decimal(number: float | None) -> str:
    return NOTHING if number is None else f"{number:,.1f}"


def text(value: object) -> str:
    return NOTHING if value is None else str(value)
