"""The commands on files, with the real backbone and the real local runner."""

import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from srda import Model
from tests.support import class_folders, drawing, png


def summary(cli, model):
    return json.loads(cli("inspect", "--model", model, "--json").out)


def test_learn_predict_evaluate_and_inspect(cli, folder, model, tmp_path):
    cli("learn", folder, "--model", model)
    assert summary(cli, model)["classes"] == {"dots": 6, "stripes": 6}
    fresh = class_folders(tmp_path / "fresh", seeds=range(10, 13))
    answer = json.loads(cli("predict", fresh / "dots/10.png", "--model", model, "--json").out)
    assert answer["label"] == answer["top"][0]["label"] == "dots" and answer["probability"] > 0.5
    assert answer.keys() >= {"id", "unknown", "version"}

    class_folders(fresh, ["rings"], [0, 1])
    report = tmp_path / "report.html"
    scores = json.loads(cli("evaluate", fresh, "--model", model, "--json", "--report", report).out)
    assert (scores["top1"], scores["top5"], scores["unseen"]) == (0.75, 0.75, 2)
    assert scores["recall"] == {"dots": 1, "rings": 0, "stripes": 1}
    assert scores["confused"][0]["label"] == "rings" and "75.0 %" in report.read_text()
    assert "top-1 75.00%" in cli("evaluate", fresh, "--model", model, "--alpha", 0.5).out


def test_learning_again_changes_nothing_and_moving_a_file_relabels_it(cli, folder, model):
    for _ in range(2):
        cli("learn", folder, "--model", model)
    assert summary(cli, model)["classes"] == {"dots": 6, "stripes": 6}
    (folder / "dots/0.png").rename(folder / "stripes/moved.png")
    assert "1 label conflict" in cli("learn", folder, "--model", model).out
    assert summary(cli, model)["classes"] == {"dots": 5, "stripes": 7}


def test_bad_files_are_named_and_the_rest_goes_on(cli, folder, model):
    (folder / "dots/empty.png").touch()
    (folder / "dots/cut.png").write_bytes(png("dots")[:200])
    for _ in range(2):
        assert "2 rejected" in cli("learn", folder, "--model", model).out
    found = summary(cli, model)
    assert (found["images"], found["rejected"]) == (12, 2)
    listed = cli("rejected", "--model", model).out
    assert "empty.png: it is empty" in listed and "cut.png: it is truncated" in listed
    result = cli("predict", folder, "--model", model, fails="2 files could not be classified")
    assert len(result.out.splitlines()) == 12


def test_labels_stay_text(cli, folder, model, tmp_path):
    labels = ["../up", "a/b", "<script>alert(1)</script>", "=1+1", "7"]
    rows = (f"stripes/{at}.png,{label}\n" for at, label in enumerate(labels))
    (manifest := folder / "list.csv").write_text("path,label\n" + "".join(rows))
    cli("learn", manifest, "--model", model)
    assert summary(cli, model)["classes"] == dict.fromkeys(labels, 1)
    assert not (tmp_path / "up").exists() and not list(model.rglob("*script*"))
    cli("evaluate", manifest, "--model", model, "--report", report := tmp_path / "report.html")
    assert "<script>" not in report.read_text() and "&lt;script&gt;" in report.read_text()


def test_boxes_are_learned_and_answered_one_by_one(cli, model, tmp_path):
    sheet = Image.new("RGB", (4 * 96, 96))
    boxes = [(kind, 96 * at) for at, kind in enumerate(["dots", "stripes"] * 2)]
    for kind, left in boxes:
        sheet.paste(drawing(kind, left), (left, 0))
    sheet.save(tmp_path / "sheet.png")
    rows = (f"sheet,{kind},{left},0,96,96\n" for kind, left in boxes)
    (tmp_path / "boxes.csv").write_text("file,label,x,y,w,h\n" + "".join(rows))
    assert "4 learned" in cli("learn", tmp_path / "boxes.csv", "--model", model).out
    assert "4 already known" in cli("learn", tmp_path / "boxes.csv", "--model", model).out
    lines = cli("predict", tmp_path / "boxes.csv", "--model", model, "--json", "--group", "may").out
    answers = [json.loads(line) for line in lines.splitlines()]
    assert [(each["label"], each["box"][0]) for each in answers] == boxes
    assert answers[0]["metadata"] == {"group": "may"}


def test_mistakes_get_one_line(cli, folder, model):
    cli("inspect", "--model", model, fails="there is no model")
    cli("learn", folder / "gone", "--model", model, fails="does not exist")
    cli("learn", folder, "--model", model, "--half-life", "soon", fails="number and a unit")
    cli("learn", folder, "--model", model, "--modle=x", fails="--modle=x is not an option")
    assert not model.exists()
    cli("learn", folder, "--model", model)
    cli("learn", folder, "--model", model, "--backbone", "external:x:512", fails="is another")
    cli("learn", folder, "--model", model, "--half-life", "1d", fails="no half-life")
    cli("forget", "cats", "--model", model, fails="no class 'cats'")
    cli("retract", "nobody", "--model", model, fails="no image with the id")


def test_corrections_outlast_learning_the_folder_again(cli, folder, model):
    shutil.move(folder / "dots/0.png", folder / "stripes/wrong.png")
    cli("learn", folder, "--model", model)
    suspect = json.loads(cli("review", "--model", model, "--json", "--limit", 1).out)
    assert suspect["source"].endswith("wrong.png") and suspect["likelier"] == "dots"
    cli("relabel", suspect["id"], "--label", "dots", "--model", model)
    listed = cli("review", "stripes", "--all", "--model", model).out.splitlines()
    assert len(listed) == 6
    cli("retract", listed[0].split("\t")[0], "--model", model)
    cli("rename", "dots", "spots", "--model", model)
    cli("learn", folder, "--model", model)
    assert summary(cli, model)["classes"] == {"spots": 6, "stripes": 5}
    cli("forget", "dots", "--model", model, fails="no class 'dots'")
    cli("forget", "spots", "--model", model)
    assert summary(cli, model)["classes"] == {"stripes": 5}
    cli("learn", folder, "--model", model)
    # The correction was forgotten with its class.
    assert summary(cli, model)["classes"] == {"dots": 5, "stripes": 6}


def test_one_object_learns_paths_bytes_and_pil_images(folder, model):
    opened = Model(model)
    opened.learn_many(sorted(folder.glob("stripes/*")), "stripes")
    id = opened.learn(png("dots", 0), 7)
    opened.learn(Image.open(folder / "dots/1.png"), "7")
    assert opened.learn(folder / "dots/0.png", 7) == id
    assert Model(model).classes == {"7": 2, "stripes": 6}
    assert opened.predict(png("dots", 9)).label == "7"
    with pytest.raises(ValueError, match="not an image"):
        opened.learn_many([png("rings"), b"text"], "rings")
    assert opened.classes == {"7": 2, "stripes": 6}


def test_light_commands_import_neither_torch_nor_beam(cli, folder, model):
    cli("learn", folder, "--model", model)
    for arguments in (
        ["--help"],
        ["inspect", "--model", model],
        ["predict", folder / "dots/0.png", "--model", model],
    ):
        command = [sys.executable, "-X", "importtime", "-m", "srda", *arguments]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        imported = {line.split("|")[-1].strip() for line in lines.splitlines()}
        assert "typer" in imported and not imported & {"torch", "apache_beam"}
