"""Runs the worked pages, which print their figures, and keeps the pictures that they draw."""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

IMAGES = Path(__file__).resolve().parent
ROOT = IMAGES.parents[1]

sys.path.append(str(ROOT / "tests"))
from manual import run_page  # noqa: E402

for page in sorted((ROOT / "docs/worked").glob("*.md")):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(ROOT / "examples", "examples")
        run_page(page)
        shutil.copy(f"{page.stem}.png", IMAGES)
