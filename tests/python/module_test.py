"""The Python module, over the real program."""

import json
import math
import os
import signal
import subprocess
import sys
import time
import unittest
from pathlib import Path

import plait
from scratch import TINY, InScratchFolder

ENDLESS = {"train.steps": 10**6, "output": "run"}


def checkpoints():
    return [int(folder.name[5:]) for folder in Path("run").glob("step-??????")]


def logged_steps():
    return len(Path("run/metrics.jsonl").read_text().splitlines())


class Module(InScratchFolder):
    def test_each_step_is_heard_once_across_a_resume(self):
        heard = []
        first = plait.train([TINY, {"output": Path("a run: #1")}], on_step=heard.append)
        self.assertEqual(first.path, Path.cwd() / "a run: #1")
        self.assertAlmostEqual(first.metrics[0]["loss"], math.log(256), delta=0.1)

        longer = [TINY, {"output": first, "train.steps": 5}]
        run = plait.train(longer, ranks=2, on_step=heard.append)
        self.assertEqual([step["step"] for step in heard], [1, 2, 3, 4, 5])
        self.assertEqual(run.metrics, heard)
        self.assertEqual(plait.train(longer, on_step=self.fail), run)

    def test_a_file_and_a_dict_give_the_same_run(self):
        Path("tiny.yaml").write_text(json.dumps(TINY | {"optimizer": {"lr": 0.00001}}))
        defaults = {"optimizer.lr": 1e-5, "data.seq_len": "auto", "data.tokenizer": None}
        runs = [plait.train("tiny.yaml"), plait.train([TINY, defaults])]
        self.assertNotEqual(runs[0].path, runs[1].path)
        self.assertEqual(*([step["loss"] for step in run.metrics] for run in runs))

    def test_the_other_commands_give_their_json(self):
        Path("text é.txt").write_text("abc" * 1000)
        data = {"data.train": "text é.txt", "data.validation": 0.2}
        run = plait.train([TINY, data, {"train.steps": 200, "optimizer.lr": 0.004}])
        loss = plait.evaluate([{"model.pretrained": run}, data], ranks=2)["loss"]
        self.assertAlmostEqual(loss, run.metrics[-1]["val_loss"], delta=1e-5)

        exported = plait.export(run, "model", dtype="bf16")
        self.assertEqual(exported["files"], sorted(file.name for file in Path("model").iterdir()))
        model = {"model.pretrained": exported["path"]}
        prompts = ["abca", "--top-k abcab", "[a,b]abc"]
        result = plait.generate(model, prompt=prompts, max_new_tokens=3, temperature=0)
        self.assertEqual(result["text"], ["bca", "cab", "abc"])

        embeddings, block, norm = (256 + 128) * 16, 12 * 16 * 16 + 13 * 16, 2 * 16
        plan = plait.plan([TINY, {"model.max_positions": 128}], ranks=2, search=False)
        self.assertEqual(plan["parameters"], embeddings + block + norm)

    def test_a_refusal_is_raised_with_its_cause(self):
        for ranks in (1, 2):
            with self.assertRaisesRegex(plait.Error, "gone.txt") as raised:
                plait.train([TINY, {"data.train": "gone.txt"}], ranks=ranks)
            self.assertEqual(raised.exception.status, 2)
        with self.assertRaisesRegex(plait.Error, "--no-such"):
            plait.plan(TINY, no_such=1)

    def test_an_exception_in_on_step_saves_the_run(self):
        with self.assertRaises(ZeroDivisionError):
            plait.train([TINY, ENDLESS], on_step=lambda step: 1 / (step["step"] - 3))
        self.assertEqual(checkpoints(), [logged_steps()])

    def test_an_interrupt_saves_the_run(self):
        self.addCleanup(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with self.assertRaises(KeyboardInterrupt):
            plait.train([TINY, ENDLESS], 2, lambda _: os.kill(os.getpid(), signal.SIGINT))
        self.assertEqual(checkpoints(), [logged_steps()])

    def test_the_run_is_saved_when_python_is_killed(self):
        script = f"import os, plait; plait.train({[TINY, ENDLESS]}, 1, lambda _: os._exit(9))"
        self.assertEqual(subprocess.run([sys.executable, "-B", "-c", script]).returncode, 9)
        for _ in range(1200):
            if checkpoints():
                break
            time.sleep(0.1)
        self.assertEqual(checkpoints(), [logged_steps()])


if __name__ == "__main__":
    unittest.main()
