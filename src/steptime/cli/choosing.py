"""The `--scenario` option."""

from steptime.errors import InputError, suggest


def chosen_scenario(name: str | None, names: list[str], place: object) -> str:
    """The one that `--scenario` names, or else the only one."""
    if name not in names and (name or len(names) > 1):
        hint = suggest(name or "", names[:20])
        raise InputError(f"{place}: name one scenario with --scenario; {hint}")
    return name or names[0]
