"""Each function measures one kind of row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from benchmarks.training.contenders import Bench, Peer, Plait, SideBySide, time_kernel
from benchmarks.training.table import Figures, Row, alternate
from benchmarks.training.workload import QWEN3_SHAPES, SHAPES, SPARSE, Workload

PEERS = {
    "eager": "PyTorch eager",
    "compile": "torch.compile",
    "ddp": "DDP, 2 ranks",
    "ddp-compile": "DDP with torch.compile, 2 ranks",
}


@dataclass(frozen=True)
class Choice:
    shapes: Sequence[str]
    peers: Sequence[str]
    dropouts: Sequence[float]


def speeds(bench: Bench, *contenders: Plait | Peer | SideBySide) -> list[Figures]:
    times = alternate(bench.rounds, *(contender.turn for contender in contenders))
    return [t.rates(c.w.tokens) for t, c in zip(times, contenders, strict=True)]


def against_pytorch(bench: Bench, shape: str, w: Workload, peers: Sequence[str]) -> Iterator[Row]:
    """One peer at a time, since several large ones would not fit in memory together."""
    rows = []
    plait = Plait(bench, w)
    for setup in peers:
        with Peer(bench, w, setup) as peer:
            ours, theirs = speeds(bench, plait, peer)
        measure = f"Training, {shape}, dropout {w.dropout:g}"
        rows.append(Row(measure, ours, PEERS[setup], theirs, "tokens/s"))
        if setup == "eager" and w.dropout == 0:
            memory = [Figures([[contender.memory / 1e6]]) for contender in (plait, peer)]
            half = 0.5 if shape == "small" else None
            yield Row(f"Peak memory, {shape}", memory[0], PEERS[setup], memory[1], "MB", half, True)
    closest = min(rows, key=lambda row: row.ratio)
    for row in rows:
        yield replace(row, target=1.5 if w.dropout else 1.2) if row is closest else row


def training(bench: Bench, choice: Choice) -> Iterator[Row]:
    for shape in choice.shapes:
        for probability in choice.dropouts:
            w = replace(SHAPES[shape], dropout=probability)
            yield from against_pytorch(bench, shape, w, choice.peers)


def qwen3(bench: Bench, choice: Choice) -> Iterator[Row]:
    for shape, w in QWEN3_SHAPES.items():
        for row in against_pytorch(bench, shape, w, choice.peers):
            yield replace(row, target=1.25) if row.target else row


def bf16(bench: Bench, choice: Choice) -> Iterator[Row]:
    """For a CPU that has bf16 units. Both keep fp32 weights."""
    for shape in choice.shapes:
        w = SHAPES[shape]
        plait = Plait(bench, w, "train.precision=bf16")
        for setup in choice.peers:
            with Peer(bench, w, f"{setup}-autocast") as peer:
                ours, theirs = speeds(bench, plait, peer)
            yield Row(f"bf16, {shape}", ours, f"{PEERS[setup]}, autocast", theirs, "tokens/s", 1.25)


def sparse(bench: Bench, _: Choice) -> Iterator[Row]:
    setups = {"eager": "looping", "grouped": "grouped", "ddp-grouped": "grouped, DDP on 2 ranks"}
    for setup, name in setups.items():
        with Peer(bench, SPARSE, setup) as peer:
            ours, theirs = speeds(bench, Plait(bench, SPARSE), peer)
        yield Row("Mixtral, 16 experts", ours, f"Transformers, {name}", theirs, "tokens/s", 1.4)


def muon(bench: Bench, _: Choice) -> Iterator[Row]:
    w = replace(SHAPES["small"], batch=32)
    pair = [Plait(bench, w, f"optimizer.type={name}") for name in ("muon", "adamw")]
    times = alternate(bench.rounds, *(contender.turn for contender in pair))
    yield Row(
        "A step of 16,384 tokens with Muon, small", times[0], "AdamW", times[1], "s", 1.1, True
    )


def zero3(bench: Bench, choice: Choice) -> Iterator[Row]:
    for shape in choice.shapes:
        w = replace(SHAPES[shape], dropout=0.1)
        with Peer(bench, w, "zero3") as peer:
            ours, theirs = speeds(bench, Plait(bench, w, "parallel.data.zero=3", ranks=2), peer)
        measure = f"ZeRO-3, 2 ranks, {shape}, dropout 0.1"
        yield Row(measure, ours, "DeepSpeed ZeRO-3", theirs, "tokens/s", 1.7)


def efficiency(bench: Bench, choice: Choice) -> Iterator[Row]:
    size = 2048
    job = f"nn {size} {size} {size}"
    for shape in choice.shapes:
        w = SHAPES[shape]
        with Peer(bench, replace(w, hidden=size), "product") as peer:
            steps, *products = alternate(
                bench.rounds,
                Plait(bench, w).turn,
                lambda: time_kernel(bench, job, "plait"),
                lambda: time_kernel(bench, job, "onednn"),
                peer.turn,
            )
        named = zip(products, ("Plait", "oneDNN", "PyTorch"), strict=True)
        best, name = min((p for p in named if all(p[0].rounds)), key=lambda p: p[0].median)
        yield Row(
            f"Executed FLOP/s of a step, {shape}",
            steps.rates(w.tokens * w.executed_flops_per_token / 1e9),
            f"The best product of size {size} ({name})",
            best.rates(2 * size**3 / 1e9),
            "GFLOP/s",
            0.9,
        )


def dropout(bench: Bench, choice: Choice) -> Iterator[Row]:
    for shape in choice.shapes:
        w = SHAPES[shape]
        dropping, plain = speeds(bench, Plait(bench, replace(w, dropout=0.1)), Plait(bench, w))
        yield Row(f"Dropout 0.1, {shape}", dropping, "Dropout 0", plain, "tokens/s", 0.95)


def on_two_ranks(
    bench: Bench, w: Workload, layouts: dict[str, tuple[float, list[str]]]
) -> Iterator[Row]:
    """`layouts` has a target and the keys for each."""
    pairs = [Plait(bench, w, *keys, ranks=2, threads=1) for _, keys in layouts.values()]
    one, apart, *two = speeds(bench, Plait(bench, w, threads=1), SideBySide(bench, w), *pairs)
    twice = Figures([[2 * rate for rate in rates] for rates in one.rounds])
    yield Row("2 separate jobs of 1 thread", apart, "Twice 1 rank", twice, "tokens/s")
    for (name, (target, _keys)), rates in zip(layouts.items(), two, strict=True):
        yield Row(f"2 ranks of 1 thread, {name}", rates, "Twice 1 rank", twice, "tokens/s", target)


def scaling(bench: Bench, _: Choice) -> Iterator[Row]:
    pipeline = ["parallel.pipeline.size=2", "train.micro_batch=1"]
    interleaved = ["parallel.pipeline.order=interleaved", "parallel.pipeline.chunks=2"]
    layouts = {
        "data": (0.9, []),
        "tensor": (0.9, ["parallel.tensor.size=2"]),
        "context": (0.85, ["parallel.context.size=2"]),
        "pipeline, 8 micro-batches, 1f1b": (0.8, pipeline),
        "pipeline, 8 micro-batches, interleaved": (0.8, [*pipeline, *interleaved]),
    }
    return on_two_ranks(bench, replace(SHAPES["small"], batch=8), layouts)


def expert_scaling(bench: Bench, _: Choice) -> Iterator[Row]:
    return on_two_ranks(bench, SPARSE, {"expert": (0.85, ["parallel.expert.size=2"])})


def exact(bench: Bench, choice: Choice) -> Iterator[Row]:
    layouts: dict[str, tuple[int, list[str]]] = {
        "1 rank": (1, []),
        "2 data ranks": (2, []),
        "2 tensor ranks": (2, ["parallel.tensor.size=2"]),
    }
    for shape in choice.shapes:
        w = SHAPES[shape]
        for name, (ranks, keys) in layouts.items():
            pair = [
                Plait(bench, w, *keys, f"train.exact={on}", ranks=ranks) for on in (True, False)
            ]
            times = alternate(bench.rounds, *(contender.turn for contender in pair))
            measure = f"exact mode, {shape}, {name}"
            target = 1.15 if ranks == 1 else None
            yield Row(f"A step, {measure}", times[0], "Ordinary", times[1], "s", target, True)
            ours, usual = (Figures([[contender.memory / 1e6]]) for contender in pair)
            yield Row(f"Peak memory, {measure}", ours, "Ordinary", usual, "MB", None, True)


def attention_at(bench: Bench, sequence: int) -> Row:
    w = replace(SHAPES["small"], sequence=sequence, batch=4096 // sequence)
    job = f"attention {w.batch} {w.heads} {sequence} {w.hidden // w.heads}"
    with Peer(bench, w, "attention") as peer:
        times = alternate(bench.rounds, lambda: time_kernel(bench, job), peer.turn)
    ours, theirs = (figures.rates(w.tokens) for figures in times)
    measure = f"Flash attention, both passes, sequence {sequence:,}"
    return Row(measure, ours, "PyTorch's CPU kernel", theirs, "tokens/s", 1.3)


def attention(bench: Bench, _: Choice) -> Iterator[Row]:
    for sequence in (512, 1024, 2048, 4096):
        yield attention_at(replace(bench, seconds=bench.seconds / 2), sequence)


def start(bench: Bench, _: Choice) -> Iterator[Row]:
    w = replace(SHAPES["gpt2"], batch=1)

    def start_pytorch() -> list[float]:
        with Peer(bench, w, "eager", warm_up=0) as peer:
            return [peer.seconds_to_start]

    ours, theirs = alternate(bench.rounds, Plait(bench, w).seconds_to_start, start_pytorch)
    yield Row("Launch to step 1, gpt2", ours, PEERS["eager"], theirs, "s", 1 / 3, True)


MEASURES = {
    measure.__name__: measure
    for measure in (
        *(training, bf16, qwen3, sparse, muon, zero3, efficiency),
        *(dropout, scaling, expert_scaling, exact, attention, start),
    )
}
