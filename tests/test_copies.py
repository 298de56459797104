"""What exports, merges and rollbacks carry besides statistics, and what `--mirror` leaves alone."""

import shutil
from dataclasses import replace

import pytest

from srda import Classifier, Model
from srda.operations import maintenance
from srda.operations.merge import merge
from srda.scoring.rule import Rule
from srda.stats.rows import group_keys
from srda.store.gallery import Gallery
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda_schemas import Box
from tests.support import EXTERNAL, class_folders, png, records, small_backbone

STREAM = records(0, 150)


def priors(model):
    return Classifier(model).ready().head.rule.priors


def set_priors(opened, **weights):
    floats = {label: float(weight) for label, weight in weights.items()}
    rule = Rule(priors=floats, edits=len(opened.store.manifest().edits))
    opened.store.change_settings(lambda _: {"rule": rule})


@pytest.fixture
def opened(model):
    (opened := Model(model, backbone=EXTERNAL)).submit(STREAM)
    return opened


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return ["--backbone", small_backbone(tmp_path_factory.mktemp("backbone"))]


def test_the_rule_follows_its_classes_into_exports_and_merges(opened, model, tmp_path):
    opened.rename("c0", "ant")
    set_priors(opened, ant=5, c1=2, c2=1)
    opened.rename("c1", "bee")
    maintenance.export(model, tmp_path / "export")
    merge([model], merged := tmp_path / "merged")
    assert priors(tmp_path / "export") == priors(merged) == {"ant": 5, "bee": 2, "c2": 1}
    Model(merged).rename("ant", "wasp")
    merge([tmp_path / "merged", model], merged)  # a model that exists keeps its own rule
    assert priors(merged) == {"wasp": 5, "bee": 2, "c2": 1}


def test_a_rollback_takes_the_rule_back_through_renames(opened, model):
    version = maintenance.pin(model, serve=False)
    for label, to in (("c0", "tmp"), ("c1", "c0"), ("tmp", "c1")):
        opened.rename(label, to)
    set_priors(opened, c0=5, c1=2, c2=1)
    maintenance.rollback(model, version)
    opened.rename("c2", "cat")
    assert priors(model) == {"c1": 5, "c0": 2, "cat": 1}


def test_groups_reach_class_files_exports_and_merges(model, tmp_path):
    stream = [replace(each, metadata={"group": f"{each.label}-{each.id[-1]}"}) for each in STREAM]
    opened = Model(model, backbone=EXTERNAL)
    for part in (stream[:-3], stream[-3:]):  # the last stay in the tails
        opened.submit(part)
    maintenance.export(model, tmp_path / "export")
    merge([model], tmp_path / "merged")
    wanted = group_keys(each.metadata["group"] for each in stream if each.label == "c0")
    for store in map(Store, (model, tmp_path / "export", tmp_path / "merged")):
        sample = Snapshot(store, store.manifest()).moments("c0").sample()
        assert sorted(sample.groups) == sorted(wanted)


@pytest.mark.parametrize("archive", [False, True])
def test_mirroring_one_split_leaves_the_others_images(cli, backbone, model, tmp_path, archive):
    def learn(*flags):
        source = shutil.make_archive(root, "zip", root) if archive else root
        return cli("learn", source, "--model", model, *backbone, *flags).out

    root = tmp_path / "data"
    class_folders(root / "train", seeds=range(3))
    class_folders(root / "val", seeds=range(3, 6))
    learn("--split", "all")
    (root / "val/dots/3.png").unlink()
    (root / "val/dots/4.png").rename(root / "train/dots/4.png")
    assert "1 removed" in learn("--split", "val", "--mirror")
    assert Store(model).manifest().counts == {"dots": 5, "stripes": 6}


def test_mirroring_spares_boxes_and_ids_that_look_like_digests(cli, backbone, folder, model):
    def learn():
        return cli("learn", folder, "--model", model, *backbone, "--mirror").out

    learn()
    opened, file, box = Model(model), folder / "dots/0.png", Box(0, 0, 50, 60)
    named, boxed = opened.learn(file, "named", id="ab" * 16), opened.learn(file, "boxed", box=box)
    assert "removed" not in learn()
    held = Gallery(opened.store).find([named, boxed])
    assert (held[named].box, held[boxed].box) == (None, box)
    file.write_bytes(png("dots", 20))
    assert "2 removed" in learn()
    assert opened.classes == {"dots": 6, "named": 1, "stripes": 6}
