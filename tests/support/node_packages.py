"""The TypeScript example's packages, installed once however many test processes ask."""

import fcntl
import hashlib
import subprocess

from paths import ROOT
from programs import need

EXAMPLE = ROOT / "examples" / "typescript"


def npm(folder, *args):
    need("Node.js")
    done = subprocess.run(["npm", *args], cwd=folder, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def node_modules():
    need("Node.js")
    installed = EXAMPLE / "node_modules"
    stamp = installed / ".installed-from"
    with (EXAMPLE / "package-lock.json").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        digest = hashlib.sha256(lock.read()).hexdigest()
        if not stamp.exists() or stamp.read_text() != digest:
            npm(EXAMPLE, "ci", "--include=dev", "--prefer-offline", "--no-audit", "--no-fund")
            stamp.write_text(digest)
    return installed
