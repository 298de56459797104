"""The manual's examples run, and it names every command."""

import re
import subprocess
import sys

from srda.cli import app
from tests.support import ROOT, class_folders, drawing


def test_the_python_examples_run(tmp_path, topic):
    for label, kind in (("bolt", "stripes"), ("nut", "rings")):
        (folder := tmp_path / "photos" / label).mkdir(parents=True)
        for seed in range(1, 16):
            drawing(kind, seed).save(folder / f"{seed}.jpg")
    class_folders(tmp_path / "unsorted", ["checks"], range(3))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    script = "".join(blocks).replace("kafka://localhost:9092/images", topic)
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.startswith("nut ") and "\n{}\n" in printed


def test_every_command_is_in_the_manual():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    names = [command.callback.__name__ for command in app.registered_commands]
    for group in (each.typer_instance for each in app.registered_groups):
        verbs = (each.name or each.callback.__name__ for each in group.registered_commands)
        names += [f"{group.info.name} {verb}" for verb in verbs]
    assert [name for name in names if f"srda {name}" not in manual] == []
