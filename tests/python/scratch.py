"""What the Python tests share."""

import os
import tempfile
import unittest
from pathlib import Path
from unittest import mock

TINY = {
    "model": {"type": "gpt2", "layers": 1, "hidden": 16, "heads": 2},
    "train": {"steps": 3, "global_batch": 2, "device": "cpu"},
}


class InScratchFolder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(folder.name)
        self.set_environment(PLAIT_CACHE=str(Path.cwd() / "cache"))

    def set_environment(self, **variables):
        patch = mock.patch.dict(os.environ, variables)
        patch.start()
        self.addCleanup(patch.stop)
