"""Drives the real command line, as a user would."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str
    is_replay: bool = False

    @cached_property
    def result(self):
        return json.loads(self.stdout)

    @property
    def variant(self):
        return self.result["variants"][0]

    def stages(self, status):
        return {run["stage"] for run in self.result["stages"] if run["status"] == status}

    def reason(self, stage):
        return next(run["reason"] for run in self.result["stages"] if run["stage"] == stage)

    def expect(self, code, *phrases):
        assert self.code == code, self.stderr
        for phrase in phrases:
            assert phrase in self.stderr, self.stderr
        assert "Traceback (most recent call last)" not in self.stderr
        return self


class Project:
    def __init__(self, root, gpu=False):
        self.folder = root / "project"
        self.folder.mkdir()
        self.cache = root / "cache"
        self.out = self.folder / "out" / "recipe"
        self.env = os.environ | {"TRTFLOW_CACHE": str(self.cache)} | ({} if gpu else {"CUDA_VISIBLE_DEVICES": ""})

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
        return path

    def recipe(self, text):
        return self.write("recipe.yaml", text)

    def start(self, *arguments):
        command = [sys.executable, "-m", "trtflow", *map(str, arguments)]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=pipe, stderr=pipe, text=True)

    def run(self, *arguments):
        return finish(self.start(*arguments))

    def apply(self, *arguments, recipe="recipe.yaml"):
        before = self._last_use_of_scratch()
        run = self.run("apply", recipe, "--json", *arguments)
        # Any other run that gets as far as a stage makes a scratch folder.
        run.is_replay = run.code in (0, 1, 3) and self._last_use_of_scratch() == before
        return run

    def _last_use_of_scratch(self):
        return [folder.stat().st_mtime_ns for folder in Path(self.env["TRTFLOW_CACHE"]).glob("*/scratch")]

    def until_replayed(self, *arguments):
        """Applies until a receipt answers, so that the next change has to get past one."""
        # Enough to outlast the two seconds in which a new module gets no receipt.
        for _ in range(30):
            if (run := self.apply(*arguments)).is_replay:
                return run
        raise AssertionError(f"it is never replayed:\n{run.stderr}")

    def publish(self, *arguments, **options):
        return self.apply("--allow-unverified", *arguments, **options)

    def check(self, *arguments, **options):
        return self.apply("--until", "check", *arguments, **options)


def finish(process):
    with process:
        stdout, stderr = process.communicate(timeout=600)
    return Run(process.returncode, stdout, stderr)
