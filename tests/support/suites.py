"""Running pytest on a project in a folder, as its team would."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def faults_in(report, key="findings"):
    return [each for each in report[key] if "folded_under" not in each]


def routes_in(report):
    return {each["name"]: (each["status"], each["reason"]) for each in report["routes"]}


def with_our_programs(variables=()):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {**os.environ, "PATH": path, **dict(variables)}


@dataclass
class SuiteRun:
    code: int
    out: str
    report: dict | None

    @property
    def faults(self):
        return faults_in(self.report)

    @property
    def routes(self):
        return routes_in(self.report)

    @property
    def failing_routes(self):
        return sorted(each["name"].partition(": ")[0] for each in self.faults)


def run_suite(folder, *flags, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:locust", *map(str, flags)]
    env = with_our_programs(variables)
    env.pop("PYTEST_XDIST_WORKER", None)
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=500)
    out, file = done.stdout + done.stderr, folder / ".deadheat/report.json"
    assert "bug in deadheat" not in out and "INTERNALERROR" not in out, out
    return SuiteRun(done.returncode, out, json.loads(file.read_text()) if file.exists() else None)
