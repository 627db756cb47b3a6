"""The programs in examples/, run as their users run them."""

import os
import subprocess
import sys

from conftest import BINARY, ROOT

BARS = "14:30 TIDE high 11.0 volume 400\n14:31 TIDE high 12.0 volume 200\n"
# In order, against one server.
RUNS = [
    ("embedded.rs", "WAVE traded at offset 1\nthe prices add up to 30.75\n"),
    ("feed.rs", "published ticks 0 to 999\n"),
    ("worker.py", "processed 1000 rows\n"),
    ("feed.rs", "published ticks 1000 to 1999\n"),
    ("feed.rs", "published ticks 2000 to 2999\n"),
    ("worker.py", "processed 2000 rows\n"),
    ("bars.py", BARS),
    ("totals.py", "roof: 2 readings, peak 21.5\ncellar: 2 readings, peak 7.0\n"),
]


def test_every_example_prints_what_it_should(server, tmp_path):
    assert {name for name, _ in RUNS} == {path.name for path in ROOT.glob("examples/*.*")}
    environment = os.environ | {"TABLETIDE_SERVER": server.address}
    for name, wanted in RUNS:
        path = ROOT / "examples" / name
        built = BINARY.parent / "examples" / path.stem
        command = [built] if path.suffix == ".rs" else [sys.executable, path]
        printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        assert printed == wanted, name
