import json
import shutil
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from srda_producers.sources import open_source
from srda_schemas import DeadLetter, SrdaError
from tests.support import class_folders, drawing, png


def contents(source, **options):
    found = (entry.record(0) for entry in open_source(source, **options))
    return sorted((each.label, each.id) for each in found)


def test_clutter_is_skipped_and_nested_files_found(folder):
    clean = contents(folder)
    for name in [".DS_Store", "dots/._0.png", "dots/Thumbs.db", "__MACOSX/dots/0.png"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(png("rings"))
    class_folders(folder / ".ipynb_checkpoints")
    (folder / "dots/more").mkdir()
    (folder / "dots/0.png").rename(folder / "dots/more/0.JPG")
    assert contents(folder) == clean


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_archive_equals_its_folder(folder, tmp_path, format, wrapped):
    where = (folder.parent, folder.name) if wrapped else (folder,)
    assert contents(shutil.make_archive(tmp_path / "all", format, *where)) == contents(folder)


def test_splits_are_not_classes(tmp_path):
    for split in ("train", "test"):
        class_folders(tmp_path / "data" / split)
    for source in (tmp_path / "data", shutil.make_archive(tmp_path / "a", "zip", tmp_path, "data")):
        with pytest.raises(SrdaError, match="test and train, which are splits"):
            open_source(source)


def test_order_is_by_class_or_shuffled(folder):
    ordered = [entry.label for entry in open_source(folder)]
    mixed = [entry.label for entry in open_source(folder, shuffle=True)]
    assert ordered == sorted(mixed) != mixed


def test_accents_give_one_label(tmp_path):
    for at, form in enumerate(["NFC", "NFD"]):
        (place := tmp_path / str(at) / unicodedata.normalize(form, "café ")).mkdir(parents=True)
        (place / "a.png").write_bytes(png("dots"))
    assert contents(tmp_path / "0") == contents(tmp_path / "1")


@pytest.mark.parametrize(
    ("head", "row", "encoding"),
    [
        ("path,label\n", "{0}/{1},{0}\n", "utf-8"),
        ("Our parts;;\r\n;;\r\nFile Name;Class;\r\n", "{0}\\{1};{0};\r\n;;\r\n", "utf-8-sig"),
        ("sep=,\nlabel, path\n", '"{0}", {0}/{1}\n\n', "utf-8"),
    ],
)
def test_a_manifest_as_spreadsheets_save_it(folder, head, row, encoding):
    wanted = contents(folder)
    rows = (row.format(path.parent.name, path.name) for path in folder.glob("*/*"))
    (manifest := folder / "list.csv").write_bytes((head + "".join(rows)).encode(encoding))
    assert contents(manifest) == wanted


@pytest.mark.parametrize(
    ("data", "reason"),
    [("path,label\na.png,café".encode("cp1252"), "UTF-8"), (b"a.png,cat\n", "no header row")],
)
def test_an_ambiguous_manifest_names_the_cause(tmp_path, data, reason):
    (manifest := tmp_path / "list.csv").write_bytes(data)
    with pytest.raises(SrdaError, match=reason):
        open_source(manifest)


def test_a_manifest_keeps_ids_metadata_and_integer_labels(folder):
    text = "id,path,label,line\nx,dots/0.png,7,north\ny,dots/1.png,40,\nz,gone.png,7,\n"
    (manifest := folder / "list.csv").write_text(text)
    forty, seven, gone = (entry.record(0) for entry in open_source(manifest))
    assert (seven.id, seven.label, seven.metadata) == ("x", "7", {"line": "north"})
    assert forty.label == "40"
    assert isinstance(gone, DeadLetter) and "gone.png" in str(gone)


def test_parquet_as_hugging_face_writes_it(folder, tmp_path):
    names, paths = ["dots", "stripes"], sorted(folder.glob("*/*"))
    table = pa.table(
        {
            "image": [{"bytes": path.read_bytes(), "path": path.name} for path in paths],
            "label": [names.index(path.parent.name) for path in paths],
        }
    )
    about = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
    pq.write_table(table.replace_schema_metadata(about), file := tmp_path / "train-0.parquet")
    assert contents(file) == contents(folder)


def test_torchvision_data_sets(folder):
    assert contents(f"torchvision://ImageFolder?root={folder}") == contents(folder)
    assert [label for label, _ in contents([(drawing("dots"), 40), (drawing("rings"), 7)])] == [
        "40",
        "7",
    ]


def test_a_random_split_keeps_its_class_names_and_ids(folder):
    from torch.utils.data import DataLoader, random_split
    from torchvision.datasets import ImageFolder

    first, second = random_split(ImageFolder(folder), [0.5, 0.5])
    assert sorted(contents(first) + contents(second)) == contents(folder)
    with pytest.raises(SrdaError, match=r"give its \.dataset"):
        open_source(DataLoader(first))


def test_sources_that_cannot_be_used_say_why(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.zip").write_bytes(b"PK")
    (tmp_path / "one.png").write_bytes(png("dots"))
    reasons = {"gone": "not exist", "empty": "no images", "bad.zip": "archive", "one.png": "label"}
    for name, reason in reasons.items():
        with pytest.raises(SrdaError, match=reason):
            open_source(tmp_path / name)
