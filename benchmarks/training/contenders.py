"""Runs Plait and its peers as processes. Each turn gives the seconds of a few pieces of work."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy
import psutil

from benchmarks.training.workload import Workload

BUILD = Path(__file__).resolve().parents[2] / "build"


@dataclass(frozen=True)
class Bench:
    cores: Sequence[int]
    rounds: int
    seconds: float  # A turn goes on until it has lasted this long.
    overrides: Sequence[str]  # For Plait's config.


@contextmanager
def running(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Leaves nothing behind that could take time from the next contender."""
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
            # mpirun removes its files once its ranks are gone.
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=5 if command[0] == "mpirun" else 0)
            process.kill()


class Plait:
    """Starts afresh for each turn, and leaves out its first step."""

    def __init__(
        self, bench: Bench, w: Workload, *overrides: str, ranks: int = 1, threads: int = 0
    ) -> None:
        self.bench, self.w, self.ranks = bench, w, ranks
        threads = threads or max(1, len(bench.cores) // ranks)
        self.overrides = [f"train.threads={threads}", *overrides]
        self.memory = 0

    def turn(self) -> list[float]:
        times: list[float] = []
        with self.training() as steps:
            next(steps)
            while sum(times) < self.bench.seconds:
                times.append(next(steps))
        return times

    def seconds_to_start(self) -> list[float]:
        with self.training() as steps:
            first_step = next(steps)
            return [time.perf_counter() - self.launched - first_step]

    def peak_memory(self) -> int:
        with self.training() as steps:
            next(steps)
            return self.memory

    def plan(self) -> Any:
        with tempfile.TemporaryDirectory() as name:
            command = [str(BUILD / "plait"), "plan", *self.arguments(Path(name))]
            plan = subprocess.check_output([*command, "--ranks", str(self.ranks), "--json"])
        return json.loads(plan)

    def planned_memory(self) -> int:
        return int(self.plan()["peak_memory_bytes"])

    @contextmanager
    def training(self) -> Iterator[Iterator[float]]:
        with tempfile.TemporaryDirectory() as name, (Path(name) / "log").open("w") as log:
            command = self.command(Path(name))
            self.launched = time.perf_counter()
            with running(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
                yield self.steps(process, Path(name))

    def write_tokens(self, path: Path) -> None:
        w = self.w
        numpy.random.default_rng(0).integers(w.vocab, size=64 * w.tokens, dtype="<u2").tofile(path)

    def arguments(self, folder: Path) -> list[str]:
        w = self.w
        self.write_tokens(folder / "tokens.bin")
        config = {
            "model": {"type": w.family, **w.sizes, "dropout": w.dropout, "tie_embeddings": w.tied},
            "data": {"train": str(folder / "tokens.bin"), "seq_len": w.sequence},
            "train": {"steps": 10**6, "global_batch": w.batch, "device": "cpu"},
            "output": str(folder / "run"),
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        return [str(folder / "config.yaml"), *self.overrides, *self.bench.overrides]

    def command(self, folder: Path) -> list[str]:
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        launcher = [*mpirun, "-n", str(self.ranks)] if self.ranks > 1 else []
        return [*launcher, str(BUILD / "plait"), "train", *self.arguments(folder)]

    def steps(self, process: subprocess.Popen[str], folder: Path) -> Iterator[float]:
        metrics = folder / "run" / "metrics.jsonl"
        seen = 0
        while process.poll() is None:
            lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
            for step in map(json.loads, lines[seen:]):
                self.memory = step["peak_memory_bytes"]
                yield self.w.tokens / step["tokens_per_s"]
            seen = len(lines)
            time.sleep(0.05 if seen else 0.01)
        sys.exit(f"Plait ended early:\n{(folder / 'log').read_text()}")


class SideBySide:
    """Two separate jobs of one thread, each on half of the batch, at the pace of the slower.

    They exchange nothing, so this is what the machine itself leaves of twice one rank's speed.
    """

    def __init__(self, bench: Bench, w: Workload) -> None:
        self.w = w
        self.jobs = [Plait(bench, replace(w, batch=w.batch // 2), threads=1) for _ in range(2)]

    def turn(self) -> list[float]:
        with ThreadPoolExecutor(len(self.jobs)) as pool:
            return [max(pair) for pair in zip(*pool.map(Plait.turn, self.jobs), strict=False)]


class Peer(ExitStack):
    """Stays alive between its turns, idle, so that it compiles and warms up only once."""

    def __init__(self, bench: Bench, w: Workload, setup: str, warm_up: int = 2) -> None:
        super().__init__()
        self.bench, self.w, self.setup, self.warm_up = bench, w, setup, warm_up
        self.ranks = 2 if setup.startswith(("ddp", "zero3")) else 1
        self.memory = 0

    def __enter__(self) -> "Peer":
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            launched = time.perf_counter()
            self.processes = [self.start(stack, rank) for rank in range(self.ranks)]
            self.answers()
            self.seconds_to_start = time.perf_counter() - launched
            for _ in range(self.warm_up):
                self.work()
            self.push(stack.pop_all())
        return self

    def start(self, stack: ExitStack, rank: int) -> subprocess.Popen[str]:
        cores = self.bench.cores[rank :: self.ranks][: len(self.bench.cores) // self.ranks]
        environment = {
            # Huge pages spare PyTorch most of its page faults.
            "THP_MEM_ALLOC_ENABLE": "1",
            **os.environ,
            "OMP_NUM_THREADS": str(len(cores)),
            "GLOO_SOCKET_IFNAME": "lo",
            "DS_ACCELERATOR": "cpu",
            "RANK": str(rank),
            "LOCAL_RANK": str(rank),
            "WORLD_SIZE": str(self.ranks),
            "LOCAL_SIZE": str(self.ranks),
        }
        command = [
            *("taskset", "-c", ",".join(map(str, cores))),
            *(sys.executable, "-m", "benchmarks.training.peer", self.setup),
            *(json.dumps(asdict(self.w)), str(rank), str(self.ranks), str(self.folder / "meet")),
        ]
        log = stack.enter_context((self.folder / "log").open("a"))
        pipe = subprocess.PIPE
        return stack.enter_context(
            running(command, env=environment, stdin=pipe, stdout=pipe, stderr=log)
        )

    def answers(self) -> list[dict[str, float]]:
        lines = [p.stdout.readline() for p in self.processes if p.stdout]
        if not all(lines):
            sys.exit(f"The peer {self.setup} ended early:\n{(self.folder / 'log').read_text()}")
        return [json.loads(line) for line in lines]

    def work(self) -> float:
        for process in self.processes:
            print(file=process.stdin, flush=True)
        answers = self.answers()
        self.memory = int(max(answer["memory"] for answer in answers))
        return max(answer["seconds"] for answer in answers)

    def turn(self) -> list[float]:
        times: list[float] = []
        while sum(times) < self.bench.seconds:
            times.append(self.work())
        return times


def time_kernel(bench: Bench, job: str, products: str = "") -> list[float]:
    """No times at all if this machine lacks the library that `products` names."""
    done = subprocess.run(
        [BUILD / "benchmarks" / "time_kernel", str(len(bench.cores)), str(bench.seconds), job],
        env={**os.environ, "PLAIT_CPU_PRODUCTS": products} if products else None,
        capture_output=True,
        text=True,
    )
    if done.returncode != 0 and not products:
        sys.exit(done.stderr)
    return [float(word) for word in done.stdout.split()]
