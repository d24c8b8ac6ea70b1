"""The flags of a shell command, noting which of them have been read."""

import re
from collections.abc import Callable
from typing import Any

from steptime.errors import InputError

FLAG = re.compile(
    r"""--([\w-]+)(?:[= \t]+(?:"(?!--)([^"\n]*)"|'(?!--)([^'\n]*)'|(?!--)([^\s"';)]+)))?"""
)


class Flags:
    def __init__(self, command: str, origin: str) -> None:
        self.origin = origin
        self.values: dict[str, str] = {}
        self.text = re.sub(r"(?m)(^|\s)#.*", " ", command).replace("\\\n", " ")
        for name, *value in FLAG.findall(self.text):
            self.values[name.replace("_", "-")] = "".join(value)
        self.unread = dict.fromkeys(self.values)

    def __contains__(self, name: str) -> bool:
        self.unread.pop(name, None)
        return name in self.values

    def get(
        self, name: str, default: Any = None, read: Callable[[str], Any] = int
    ) -> Any:
        try:
            return read(self.values[name]) if name in self else default
        except (ValueError, KeyError):
            raise InputError(
                f"{self.origin}: cannot use --{name} {self.values[name]!r}; "
                + (
                    "write the value out, as `bash -x` prints it"
                    if "$" in self.values[name]
                    else "that value is not modelled, so change it or remove the flag"
                )
            ) from None
