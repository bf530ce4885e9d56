"""The examples and the manual's code run, each in a new process and an empty directory."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("matlab_parity/README.md")]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run(directory, *arguments):
    result = subprocess.run(
        [sys.executable, "-W", "error", *arguments],
        cwd=directory,
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example_writes_its_figure(example, tmp_path):
    run(tmp_path, example, "--small")
    with Image.open(tmp_path / f"{example.stem}.png") as image:
        assert len(image.convert("L").getcolors()) > 2


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_page_runs_from_top_to_bottom(page, tmp_path):
    run(tmp_path, "-c", "\n".join(BLOCK.findall(page.read_text("utf-8"))))
