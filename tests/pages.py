"""The pages of the manual, and how their examples are run. `scripts/pictures` runs this file."""

import contextlib
import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.libraries import flax_nnx

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_examples(page):
    """In the current folder. A block that starts with a file's name is written to that file."""
    namespace = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if named := re.match(r"# (\S+\.(?:toml|py))\n", code):
            Path(named[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            if "import torch" in code and importlib.util.find_spec("torch") is None:
                continue  # the page's other examples do without it
            if "import nnx" in code:
                flax_nnx()
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "console":
            for arguments in re.findall(r"^\$ jaxstab (.*)", code, re.MULTILINE):
                command = [sys.executable, "-m", "jaxstab", *shlex.split(arguments, comments=True)]
                ended = subprocess.run(command, capture_output=True, text=True)
                assert ended.returncode == 0, ended.stderr


def draw_pictures(page):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run_examples(page)
        for name in re.findall(r"pictures/([\w-]+\.png)", page.read_text(encoding="utf-8")):
            if Path(name).exists():
                shutil.copy(name, ROOT / "docs" / "pictures")


if __name__ == "__main__":
    for each in sys.argv[1:]:
        draw_pictures(Path(each).resolve())
