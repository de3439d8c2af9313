"""Run the tests with nothing installed but Python: `python3 tests/run.py [pytest options]`.

The first run makes `.venv`, and installs this checkout and its test tools into it.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def set_up():
    wanted, stamp = (ROOT / "pyproject.toml").read_bytes(), VENV / "installed-from.toml"
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    install = ["pip", "install", "--quiet", "--disable-pip-version-check", "-e", f"{ROOT}[dev]"]
    subprocess.run([PYTHON, "-m", *install], check=True)
    stamp.write_bytes(wanted)


if __name__ == "__main__":
    if sys.version_info < (3, 15):  # noqa: UP036
        sys.exit("station needs Python 3.15 or later")
    set_up()
    sys.exit(subprocess.call([PYTHON, "-m", "pytest", "-n", "auto", *sys.argv[1:]], cwd=ROOT))
