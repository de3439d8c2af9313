"""Coverage-guided fuzzing of the parsers. It needs `pip install atheris`.

    python -m tests.fuzz.run TARGET CORPUS_DIR -max_total_time=600

Options after the folder are libFuzzer's. A finding is saved as `crash-*`: keep it as a test.
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["station"]):
    from tests.fuzz.targets import TARGETS

if __name__ == "__main__":
    program, name, corpus, *options = sys.argv
    target, seeds = TARGETS[name]
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        Path(corpus, f"seed-{number}").write_bytes(seed)
    atheris.Setup([program, corpus, *options], target)
    atheris.Fuzz()
