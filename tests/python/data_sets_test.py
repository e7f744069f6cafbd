"""Folders with splits, and data sets on a local stand-in for the hub, through the real program."""

import hashlib
import json
import os
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch
from urllib.parse import unquote

import plait
from scratch import TINY, InScratchFolder


def pairs(word):
    return "".join(json.dumps({"prompt": f"{n}", "completion": word}) + "\n" for n in range(9))


TRAIN = ["data/train 1.json", "data/train 2.json"]
FILES = {
    TRAIN[0]: pairs("one"),
    TRAIN[1]: pairs("two"),
    "data/validation.json": pairs("three"),
    "data/test.json": pairs("eleventh"),
    "README.md": "# Numbers",
}
# Each completion's bytes count, and its end-of-text.
VALIDATION_TOKENS, TEST_TOKENS = 9 * 6, 9 * 9


def losses(run):
    return [(step["loss"], step.get("val_loss")) for step in run.metrics]


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, hub = unquote(self.path), self.server
        name = path.partition("/resolve/")[2].partition("/")[2]
        hub.asked.append(name or path)
        if path.startswith("/api/datasets/org/set/revision/"):
            siblings = [{"rfilename": name, "size": size} for name, size in hub.sizes.items()]
            return self.answer(200, json.dumps({"sha": "c0ffee", "siblings": siblings}).encode())
        if not path.startswith("/datasets/org/set/resolve/"):
            return self.answer(404, b"")
        body = FILES[name].encode()
        sha256 = hashlib.sha256(body).hexdigest()
        self.answer(200, hub.damage(body), {"X-Repo-Commit": "c0ffee", "X-Linked-Etag": sha256})

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


class DataSets(InScratchFolder):
    def setUp(self):
        super().setUp()
        for name, text in FILES.items():
            Path("set", name).parent.mkdir(parents=True, exist_ok=True)
            Path("set", name).write_text(text)
        self.hub = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
        self.hub.asked, self.hub.damage = [], lambda body: body
        self.hub.sizes = {name: len(text) for name, text in FILES.items()}
        threading.Thread(target=self.hub.serve_forever, args=[0.01], daemon=True).start()
        self.addCleanup(self.hub.server_close)
        self.addCleanup(self.hub.shutdown)
        self.set_environment(
            HF_ENDPOINT=f"http://127.0.0.1:{self.hub.server_port}",
            HF_HUB_CACHE=str(Path.cwd() / "hub"),
            HF_HUB_OFFLINE="0",
            HF_TOKEN="hf_made_up",
            no_proxy="*",
        )

    def train(self, data, ranks=1, **more):
        return plait.train([TINY, {"train.exact": True, "data": data}, more], ranks)

    def evaluated_tokens(self, **data):
        return plait.evaluate([TINY, {"data": data}])["tokens"]

    def test_a_folder_and_a_hub_name_train_as_their_files_do(self):
        files = {"train": [f"set/{name}" for name in TRAIN], "validation": "set/data/val*"}
        expected = losses(self.train(files))
        self.assertIsNotNone(expected[-1][1])
        self.assertEqual(losses(self.train({"train": "set"})), expected)
        run = self.train({"train": "org/set"}, ranks=2)
        self.assertEqual(losses(run), expected)
        self.assertEqual(self.hub.asked[1:], [*TRAIN, "data/validation.json"])

        # Its config can be run again from another folder, and without the hub.
        os.chdir("set")
        self.set_environment(HF_HUB_OFFLINE="1")
        again = plait.train([run.path / "config.yaml", {"output": "../again"}])
        self.assertEqual(losses(again), expected)
        self.assertEqual(len(self.hub.asked), 4)

    def test_the_test_split_is_used_only_when_it_is_named(self):
        for name in ("set", "org/set", "org/set@c0ffee/data"):
            self.assertEqual(self.evaluated_tokens(train=name), VALIDATION_TOKENS)
            test = {"path": name, "split": "test"}
            self.assertEqual(self.evaluated_tokens(validation=test), TEST_TOKENS)
        self.assertEqual(self.evaluated_tokens(validation="org/set/data/te*"), TEST_TOKENS)
        self.assertFalse(set(TRAIN) & set(self.hub.asked))

        Path("set/data/validation.json").unlink()
        self.assertNotIn("val_loss", self.train({"train": "set"}).metrics[-1])

    def test_a_named_split_settles_a_folder_for_every_command(self):
        Path("set/data/notes.json").write_text("{}")
        with self.assertRaisesRegex(plait.Error, "notes.json"):
            self.train({"train": "set"})
        data = {"train": {"path": "set", "split": "train"}, "validation": 0.2}
        run = self.train(data, output="run")
        self.assertEqual(len(self.train(data, output="run", train={"steps": 4}).metrics), 4)
        config = [run.path / "config.yaml", {"model.pretrained": run}]
        self.assertEqual(len(plait.generate(config, prompt="1", max_new_tokens=1)["ids"]), 1)

    def test_a_mistyped_path_is_not_sent_to_the_hub(self):
        for path in ("set/gone", "gone/chats.jsonl", "gone/book.txt.gz", "gone/*", "gone"):
            with self.assertRaisesRegex(plait.Error, "gone"):
                self.train({"train": path})
        self.assertEqual(self.hub.asked, [])
        with self.assertRaisesRegex(plait.Error, "org/gone.*no such data set"):
            self.train({"train": "org/gone"})

    def test_a_damaged_download_is_not_kept(self):
        self.hub.damage = lambda body: body.replace(b"one", b"own")
        with self.assertRaisesRegex(plait.Error, "train 1.json.*hash"):
            self.train({"train": "org/set"})
        self.assertEqual(list(Path("hub").glob("datasets*/**/train*")), [])

    def test_a_file_may_start_as_a_servers_error_does(self):
        records = json.dumps({"error": "teh", "text": "the cat sat on the mat " * 9}) + "\n"
        self.hub.sizes = {"train.jsonl": len(records)}
        with patch.dict(FILES, {"train.jsonl": records}):
            first, second = (self.train({"train": "org/set"}) for _ in range(2))
        self.assertEqual(losses(first), losses(second))
        self.assertEqual(self.hub.asked.count("train.jsonl"), 1)

    def test_what_cannot_fit_the_disk_is_not_begun(self):
        self.hub.sizes |= {f"data/train {n}.json": 2**43 for n in range(3, 10_000)}
        with self.assertRaisesRegex(plait.Error, "room for"):
            self.train({"train": "org/set"})
        self.assertEqual(len(self.hub.asked), 1)

    def test_a_list_that_leads_out_of_the_cache_is_refused(self):
        self.hub.sizes["data/../../../train.json"] = 1
        with self.assertRaisesRegex(plait.Error, "no file within"):
            self.train({"train": "org/set"})
        self.assertEqual(len(self.hub.asked), 1)


if __name__ == "__main__":
    unittest.main()
