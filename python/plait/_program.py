"""Running the program as a child, whose words reach a notebook and whose run is never lost."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from queue import Empty, SimpleQueue
from typing import TextIO

_POLL_S = 0.05


class Error(Exception):
    """The program's own message. `status` is 2 if it refused its input, and 1 if a run failed."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def _program() -> str:
    if own := os.environ.get("PLAIT_PROGRAM"):
        return own
    files = metadata.files("plait") or []
    return next(str(file.locate()) for file in files if file.match("bin/plait"))


def run(
    words: list[str], shows_output: bool = True, meanwhile: Callable[[], None] = lambda: None
) -> str:
    """Returns the standard output, unless it shows it. Calls `meanwhile` often, and at the end."""
    # In a session of its own, Ctrl-C reaches it only through this process, and so only once.
    child = subprocess.Popen(
        [_program(), *words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    )
    console = _Console(child, shows_output)
    with child:
        try:
            while console.pass_on():
                meanwhile()
            meanwhile()
        except BaseException:
            child.terminate()  # It saves first.
            while console.pass_on():
                pass
            raise
    if child.returncode != 0:
        message = "".join(console.errors).removeprefix("error: ").strip()
        raise Error(message or f"plait ended with status {child.returncode}.", child.returncode)
    return "".join(console.output)


class _Console:
    """The child's two streams. Threads empty them, so that a slow caller holds up no rank."""

    def __init__(self, child: "subprocess.Popen[str]", shows_output: bool) -> None:
        self.output: list[str] = []
        self.errors: list[str] = []  # From the line that starts with "error: " on.
        self._shows_output = shows_output
        self._lines: SimpleQueue[tuple[Callable[[str], None], str]] = SimpleQueue()
        self._open_streams = 2
        for pair in ((child.stdout, self._take_output), (child.stderr, self._take_error)):
            threading.Thread(target=self._read, args=pair, daemon=True).start()

    def pass_on(self) -> bool:
        """Takes the next line, if one comes soon. Returns whether more may come."""
        if self._open_streams > 0:
            with suppress(Empty):
                take, line = self._lines.get(timeout=_POLL_S)
                take(line)
        return self._open_streams > 0

    def _read(self, pipe: TextIO, take: Callable[[str], None]) -> None:
        for line in pipe:
            self._lines.put((take, line))
        self._lines.put((self._take_end, ""))

    def _take_end(self, _: str) -> None:
        self._open_streams -= 1

    def _take_output(self, line: str) -> None:
        if self._shows_output:
            print(line, end="", flush=True)
        else:
            self.output.append(line)

    def _take_error(self, line: str) -> None:
        if self.errors or line.startswith("error: "):
            self.errors.append(line)
        else:
            print(line, end="", file=sys.stderr, flush=True)
