"""Plait from Python. Each function runs the `plait` program's command of the same name.

A config is a dict of dotted keys, the path of a YAML file, or a list of the file and then dicts.
Further keyword arguments are the command's flags, so `max_new_tokens=8` is `--max-new-tokens 8`.
"""

import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from plait._program import Error, run

__all__ = ["Config", "Error", "Run", "evaluate", "export", "generate", "plan", "train"]

_Path = str | os.PathLike[str]
Config = Mapping[str, Any] | _Path | Sequence[Mapping[str, Any] | _Path]


@dataclass(frozen=True)
class Run:
    """A run folder, and the metrics of all its steps. It can stand wherever a path can."""

    path: Path
    metrics: list[dict[str, Any]] = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    config: Config, ranks: int = 1, on_step: Callable[[dict[str, Any]], object] | None = None
) -> Run:
    """Trains or resumes, and gives `on_step` the metrics of each new step.

    An interrupt, or an exception in `on_step`, saves the run and is then raised.
    """
    header: dict[str, str] = {}
    with tempfile.NamedTemporaryFile(prefix="plait-") as follow:

        def take_new_lines() -> None:
            while (line := follow.readline()).endswith(b"\n"):
                if not header:
                    header.update(json.loads(line))
                elif on_step:
                    on_step(json.loads(line))
            follow.seek(-len(line), os.SEEK_CUR)

        words = ["train", *_settings(config), "--follow", follow.name]
        run(["launch", "-n", str(ranks), *words], meanwhile=take_new_lines)
    path = Path(header["output"])
    # A checkpoint that was copied to the folder comes without metrics.
    lines = [line for log in path.glob("metrics.jsonl") for line in log.read_bytes().splitlines()]
    return Run(path, [json.loads(line) for line in lines])


def evaluate(config: Config, ranks: int = 1, **flags: Any) -> dict[str, Any]:
    """Measures the loss on `data.validation`, and the accuracy on `data.tasks`."""
    return _result(["launch", "-n", str(ranks), "eval", *_settings(config)], flags)


def generate(config: Config, ranks: int = 1, **flags: Any) -> dict[str, Any]:
    """Continues `prompt`, a text or a list of them, or with `chat=True` answers it."""
    return _result(["launch", "-n", str(ranks), "generate", *_settings(config)], flags)


def export(source: _Path, out: _Path, config: Config = (), **flags: Any) -> dict[str, Any]:
    """Writes a run or a model as a Hugging Face folder. `as_="gptj"` is the flag `--as`."""
    return _result(["export", os.fspath(source), os.fspath(out), *_settings(config)], flags)


def plan(config: Config, **flags: Any) -> dict[str, Any]:
    """Estimates memory and speed, as in `plan(config, ranks=64, machine="h100")`."""
    return _result(["plan", *_settings(config)], flags)


def _settings(config: Config) -> list[str]:
    if isinstance(config, str | os.PathLike):
        return [os.fspath(config)]
    if not isinstance(config, Mapping):
        return [word for part in config for word in _settings(part)]
    # JSON is YAML, and keeps a text from being read as anything else.
    return [f"{key}={_json(value)}" for key, value in config.items()]


def _json(value: object) -> str:
    def plain(other: Any) -> Any:
        """NumPy's numbers and arrays, and paths."""
        return other.tolist() if hasattr(other, "tolist") else os.fspath(other)

    return json.dumps(value, ensure_ascii=False, default=plain)


def _result(words: list[str], flags: Mapping[str, Any]) -> dict[str, Any]:
    for name, given in flags.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                words.append(flag)
            elif value is not False and value is not None:
                words += [flag, os.fspath(value) if isinstance(value, os.PathLike) else str(value)]
    result: dict[str, Any] = json.loads(run([*words, "--json"], shows_output=False))
    return result
