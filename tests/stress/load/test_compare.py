"""`deadheat compare`."""

import json
import random
import signal

import pytest

from deadheat.harness.cli import main
from deadheat.models.load import LoadStep
from deadheat.stress.load.comparison import changes


def step(rate, p99=5.0, claimers=16, **more):
    figures = {"operations": 1000, "per_second": rate, "p50_ms": 1.0, "p99_ms": p99}
    return {"claimers": claimers, **figures, **more}


def report(*steps, verdict="pass"):
    return {"format": 1, "verdict": verdict, "load": list(steps)}


def repeats(*rates):
    return report(*map(step, rates))


def sliced(*rates):
    slices = [{"per_second": rate, "p50_ms": 1, "p99_ms": 5} for rate in rates]
    return report(step(sum(rates) / len(rates), slices=slices))


@pytest.fixture
def compare(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(old, new, *options):
        paths = tmp_path / "old.json", tmp_path / "new.json"
        for path, content in zip(paths, (old, new), strict=True):
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        return main(["compare", *map(str, paths), *options]), "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        (repeats(1000, 1010, 990), repeats(800, 810, 790), 1, "slower"),
        (repeats(1000, 1300, 700), repeats(800, 1100, 600), 0, "No slowdown"),
        (repeats(1000, 1001, 999), repeats(950, 951, 949), 0, "No slowdown"),
        (repeats(1000), repeats(850), 0, "No slowdown"),
        (repeats(1000), repeats(500), 1, "-50%"),
        (repeats(1000), repeats(0), 1, "slower"),
        (repeats(1000), repeats(3000), 0, "faster"),
        (sliced(990, 1000, 1010, 1000, 1000), sliced(650, 660, 640, 650, 650), 1, "slower"),
        (sliced(500, 1500, 1000, 600, 1400), sliced(300, 1000, 650, 400, 900), 0, "No slowdown"),
        (repeats(1000, 4000, 300), repeats(400, 90, 2000), 3, "noise could hide"),
        (report(step(1000)), report(step(1000, p99=50)), 1, "slower"),
        (report(step(1000, p99=0.2)), report(step(1000, p99=0.9)), 0, "No slowdown"),
        (repeats(1000), report(step(2000), verdict="fail"), 1, "failed its own checks"),
        (repeats(1000), report(step(1000), verdict="inconclusive"), 3, "is inconclusive"),
        (report(step(1000), step(900, claimers=4)), repeats(1000), 3, "lacks the step of 4"),
        (repeats(1000), report(step(1000, workers=2)), 0, "differ in workers"),
        (repeats(1000), report(step(1000, workload="spread")), 2, "no step in common"),
        (repeats(1000), report(), 2, "no load steps"),
        (repeats(1000), repeats("fast"), 2, "not valid"),
        (repeats(1000), repeats(-1), 2, "negative"),
        (repeats(1000), "{", 2, "not JSON"),
        (repeats(1000), {"format": 2}, 2, "Upgrade"),
    ],
)
def test_verdicts(compare, old, new, code, words):
    status, output = compare(old, new)
    assert status == code and words in output, output


def test_tolerance_and_json(compare):
    status, output = compare(repeats(1000), repeats(850), "--tolerance", "5", "--json")
    assert status == 1
    assert [each["status"] for each in json.loads(output)["changes"]] == ["slower", "same", "same"]


def test_noise_alone_seldom_fails_and_a_real_slowdown_does():
    chance = random.Random(3)

    def slower(factor):
        old, new = (
            [LoadStep(**step(mean * chance.lognormvariate(0, 0.08))) for _ in range(3)]
            for mean in (1000, 1000 * factor)
        )
        return changes(old, new)[0].status == "slower"

    assert sum(slower(1) for _ in range(300)) <= 9
    assert sum(slower(0.6) for _ in range(300)) >= 285
