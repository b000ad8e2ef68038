"""Where things are in the checkout, and the command."""

import sys
from pathlib import Path

DEADHEAT = [sys.executable, "-P", "-m", "deadheat.harness"]
ROOT = Path(__file__).parents[2]
DOCS, STORES, STORED = ROOT / "docs", ROOT / "tests/stores", ROOT / "tests/stored"
