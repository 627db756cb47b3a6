"""The manual's Python examples, run as they are printed."""

import os
import re
import subprocess
import sys

import pytest
from conftest import BINARY, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python\n" in page.read_text()], ids=lambda p: p.name
)
def test_a_page_works(page, server, tmp_path):
    # The default port may be anyone's, so the examples are pointed at this test's server.
    text = page.read_text().replace("127.0.0.1:8848", server.address)
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    languages = [language for language, _ in blocks]
    # A page of the manual may make its tables with the command first.
    set_up = blocks[: languages.index("python")] if page.parent.name == "docs" else []
    environment = os.environ | {
        "TABLETIDE_SERVER": server.address,
        "PATH": f"{BINARY.parent}:{os.environ['PATH']}",
    }
    for command in (
        ["bash", "-euo", "pipefail", "-c", "".join(code for _, code in set_up)],
        [sys.executable, "-c", "".join(code for language, code in blocks if language == "python")],
    ):
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=100)
