"""examples/git_history.py, on a repository with awkward names and messages."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.process import ROOT, environment

COMMITS = [
    ("Zoë", "Start\n"),
    ("数据", "Long\n\n" + "A line of the body. 🙂\n" * 3000),
    ("Zoë", "Not in NFC: Zoe\u0308 \ufeff\r\n\x1b[2J"),
    ("Zoë", ""),
    ("Zoë", ""),
    ("owner", "Past the limit on inline text\n\n" + "x" * 300_000),
]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_repository_comes_back_as_git_prints_it(tmp_path):
    env = environment(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM=1)
    script = b"".join(
        b"commit refs/heads/main\ncommitter %b <a@example.org> 1700000000 +0100\ndata %d\n%b\n"
        % (author.encode(), len(message.encode()), message.encode())
        for author, message in COMMITS
    )
    subprocess.run(["git", "init", "-q", "-b", "main", tmp_path], env=env, check=True)
    subprocess.run(["git", "fast-import", "--quiet"], input=script, cwd=tmp_path, check=True)
    example = [sys.executable, ROOT / "examples" / "git_history.py", tmp_path]
    done = subprocess.run(example, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"Stored {len(COMMITS)} commits by 3 authors" in done.stdout
    assert "identical to git's log" in done.stdout
