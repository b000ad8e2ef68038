"""A throwaway environment: this one, with some packages installed on top of it."""

import site
import subprocess
import sysconfig
import venv
from pathlib import Path


def environment_with(folder: Path, *requirements: str) -> Path:
    """Returns its Python. The current environment is read from, and never written to."""
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        # addsitedir, unlike a bare path, also follows an editable install of deadheat.
        lines = [f"import site; site.addsitedir({each!r})\n" for each in site.getsitepackages()]
        (packages / "underneath.pth").write_text("".join(lines))
    quiet = ["--quiet", "--disable-pip-version-check", "--no-warn-conflicts", "--no-compile"]
    done = subprocess.run(
        [python, "-m", "pip", "install", *quiet, *requirements], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"Cannot install {' '.join(requirements)}:\n{done.stderr[-2000:]}")
    return python
