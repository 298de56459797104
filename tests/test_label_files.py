"""Tables and annotations, as the tools that make labels write them."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from srda_producers.sources import open_source
from srda_schemas import SrdaError
from tests.trees import learned, picture, written, zipped

BOXES = [
    ("a.jpg", "cat", 2, 3, 50, 41),
    ("a.jpg", "dog", 7, 0, 9, 70),
    ("b.jpg", "dog", 1, 1, 3, 3),
]
WIDTH, HEIGHT = 130, 70


def table(root, text, *files, name="list.csv"):
    return written(root, (name, text), *files) / name


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


@pytest.mark.parametrize(
    ("written_as", "file"),
    [
        ("a.jpg", "train_images/a.jpg"),
        ("train/a", "train/a.jpg"),
        ("a.b", "x/y/a.b.PNG"),
        ("X/A.JPG", "x/a.jpg"),
        ("caf\u00e9.jpg", "cafe\u0301.jpg"),
        ("cafe\u0301", "x/caf\u00e9.jpg"),
        ("C:\\Users\\me\\x\\a.jpg", "images/x/a.jpg"),
        ("../input/pets/a.jpg", "images/a.jpg"),
        ("pets/x/a.jpg", "x/a.jpg"),
        ("file:///home/me/my%20a.jpg", "my a.jpg"),
    ],
)
def test_a_file_is_found_from_a_loose_name(written_as, file, tmp_path):
    source = table(tmp_path, f"image_id,label\n{written_as},cat", file, "z/other.jpg")
    assert learned(source) == [f"{file} cat"]


def test_a_namesake_never_stands_in_for_a_missing_file(tmp_path):
    files = "train/1.jpg", "train/2.jpg", "test/1.jpg", "test/3.jpg", "cat/4.jpg", "test/cat/5.jpg"
    rows = "".join(f"{name},x\n" for name in ("1", "2", "3", "dog/4.jpg", "train/cat/5.jpg"))
    one, two, *missing = learned(table(tmp_path, f"id,label\n{rows}", *files, name="train.csv"))
    assert (one, two) == ("train/1.jpg x", "train/2.jpg x")
    assert all("no such file" in reason and "--images" in reason for reason in missing)
    source = table(tmp_path, "file,label\n1.jpg,x\n/old/cat/4.jpg,x\n/old/dog/4.jpg,y")
    both, cat, dog = learned(source)
    assert "fits both" in both and cat == "cat/4.jpg x" and "no such file" in dog
    assert learned(source, images=tmp_path / "test")[0] == "test/1.jpg x"
    with pytest.raises(SrdaError, match="no such file"):
        open_source(table(tmp_path, "file,label\n2.jpg,x", name="test.csv"))


def test_urls_are_found_only_in_a_folder_that_is_named(tmp_path):
    source = table(tmp_path, "url,label\nhttps://me:secret@example.com/a.jpg?key=secret,x", "a.jpg")
    with pytest.raises(SrdaError, match=r"https://example.com/a.jpg: it is a URL.*--images"):
        open_source(source)
    assert learned(source, images=tmp_path) == ["a.jpg x"]


def test_an_id_that_repeats(tmp_path):
    source = table(tmp_path, "ID,file,label\n1,a.jpg,x\n1,a.jpg,x\n1,b.jpg,x", "a.jpg", "b.jpg")
    with pytest.raises(SrdaError, match=r"line 4 repeats the id 1 of .*line 2.*--group-column"):
        open_source(source)
    found = {(e.id, e.metadata["group"]) for e in open_source(source, group_column="id")}
    assert found == {(None, "1")}
    boxes = table(tmp_path, "id,file,label,x,y,w,h\n1,a.jpg,x,0,0,2,2\n1,a.jpg,x,1,1,2,2")
    assert [entry.id for entry in open_source(boxes)] == ["1", "1#1,1,3,3"]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ([1.0, None, 2.5], ["1", None, "2.5"]),
        ([b"cat", None, "é".encode()], ["cat", None, "é"]),
        ([True, None, False], ["True", None, "False"]),
        (["NA", "#N/A", "007"], [None, None, "007"]),
        (["1e+05", "1E5", "None"], ["100000", "1E5", "None"]),
        ([["cat"], [], ["a", "b"]], ["cat", None, None]),
    ],
)
def test_a_label_is_the_same_through_every_table(cells, labels, tmp_path):
    files = [str(written(tmp_path, name) / name) for name in ("a.jpg", "b.jpg", "c.jpg")]
    frame = pd.DataFrame({"path": files, "label": cells})
    frame.to_csv(tmp_path / "a.csv", na_rep="NA")
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_excel(tmp_path / "a.xlsx")
    pairs = list(zip(files, cells, strict=True))
    for source in (*tmp_path.glob("a.[cpx]*"), tmp_path / "a.jsonl", frame, pa.table(frame), pairs):
        assert [entry.label for entry in open_source(source, ordered=True)] == labels, source


def test_cells_that_would_be_misread_name_the_cause(tmp_path, caplog):
    rows = "a.jpg,4.00638E+12\na.jpg,NA\na.jpg,Cat\na.jpg,cat\nTotal,4\n# exported\n"
    barcode, missing, *_ = found = learned(table(tmp_path, f"path,label\n{rows}", "a.jpg"))
    assert "Excel has shortened" in barcode and "NA stands for a missing value" in missing
    assert len(found) == 4 and "'Cat' and 'cat'" in caplog.text
    with pytest.raises(SrdaError, match="holds text"):
        open_source(parquet(tmp_path / "a.parquet", image=[str({"bytes": b"x"})], label=["x"]))
    header = "path,label,xmin,ymin,xmax,ymax\n"
    rows = "a.jpg,x,.1,.1,.5,.5\na.jpg,x,5,5,1,1\na.jpg,x,1,,2,2\na.jpg,x,,,,"
    fractions, empty, partial, whole = learned(table(tmp_path, header + rows))
    assert "fractions" in fractions and "is empty" in empty and "four plain numbers" in partial
    assert whole == "a.jpg x"
    unclear, decimal = learned(
        table(tmp_path, f"{header}a.jpg,x,1.200,0,9,9\na.jpg,x,1.200,.2,9,9")
    )
    assert "thousands or decimals" in unclear and decimal == "a.jpg x 1,0,9,9"
    with pytest.raises(SrdaError, match="a corner or in a size"):
        open_source(table(tmp_path, 'path,label,bbox\na.jpg,x,"[1, 2, 3, 4]"'))


def test_columns_that_only_look_like_a_box(tmp_path):
    (entry,) = open_source(table(tmp_path, "path,label,box\na.jpg,x,shelf 12", "a.jpg"))
    assert (entry.box, entry.metadata) == (None, {"box": "shelf 12"})
    crops = table(tmp_path, 'path,label,x,y,w,h,bbox\na.jpg,x,.5,9,2,2,"1,2,3,4"')
    (entry,) = open_source(crops, whole_images=True)
    assert (entry.box, entry.metadata["x"]) == (None, ".5")


def test_text_stays_as_it_is_written(tmp_path, caplog):
    rows = "1.0,a.jpg,true\nNA,a.jpg,2 000\n007,10.15 AM.png,1.10"
    source = table(tmp_path, f"id,path,label\n{rows}", "a.jpg", "10.15\u202fAM.png")
    found = [(entry.id, entry.record(0).label) for entry in open_source(source, ordered=True)]
    assert found == [("1.0", "true"), (None, "2 000"), ("007", "1.10")]
    assert "'2 000' is kept as written" in caplog.text


def test_splits_in_a_column_a_sheet_or_the_names_of_files(tmp_path):
    written(tmp_path, "a.jpg", "b.jpg")
    a, b = ({"image": [picture(name)], "label": ["x"]} for name in ("a.jpg", "b.jpg"))
    for train, test in (("pets_train", "pets_test"), ("split=train/0", "split=test/0")):
        parquet(tmp_path / train[0] / f"{train}.parquet", **a)
        parquet(tmp_path / train[0] / f"{test}.parquet", **b)
    header = ["file", "label"]
    for source in (
        table(tmp_path, "file,label,split\na.jpg,x,Training\nb.jpg,x,test"),
        workbook(
            tmp_path / "a.xlsx", train=[header, ["a.jpg", "x"]], test=[header, ["b.jpg", "x"]]
        ),
        tmp_path / "p",
        tmp_path / "s",
    ):
        with pytest.raises(SrdaError, match="splits"):
            open_source(source)
        assert learned(source, split="train") == ["a.jpg x"]
        assert sorted(learned(source, split="all")) == ["a.jpg x", "b.jpg x"]


def test_partitioned_parquet(tmp_path):
    frame = pd.DataFrame({"image": [*map(picture, "abc")], "label": ["a/b", "2.0", None]})
    frame.to_parquet(tmp_path, partition_cols=["label"])
    written(tmp_path, ("_SUCCESS", ""), ("README.md", "x"), ("info.json", "{}"), ("x.yaml", ""))
    two, missing, slash = learned(tmp_path)
    assert (two, slash) == ("b 2", "a a/b") and "no label" in missing
    assert learned(tmp_path / "label=2.0") == ["b 2"]


def coco():
    ids = {"a.jpg": 7, "b.jpg": 9, "cat": 0, "dog": 5}
    images = [{"id": ids[name], "file_name": name, "group": "may"} for name in ("a.jpg", "b.jpg")]
    return {
        "images": images,
        "categories": [{"id": ids[name], "name": name} for name in ("dog", "cat")],
        "annotations": [
            {"image_id": ids[file], "category_id": ids[label], "bbox": [x, y, right - x, low - y]}
            for file, label, x, y, right, low in BOXES
        ],
    }


def region(label, x, y, right, low):
    across, down = 100 / WIDTH, 100 / HEIGHT
    place = {"x": x * across, "y": y * down, "width": (right - x) * across}
    return place | {"height": (low - y) * down, "rectanglelabels": [label]}


def label_studio(short):
    size, tasks = {"original_width": WIDTH, "original_height": HEIGHT}, []
    for name in ("a.jpg", "b.jpg"):
        values = [region(*box) for file, *box in BOXES if file == name]
        data = {"image": f"/data/upload/1/0a1b2c3d-{name}", "group": "may"}
        done = [{"result": [size | {"value": value} for value in values]}]
        listed = data | {"label": [size | value for value in values]}
        tasks.append(listed if short else {"data": data, "annotations": done})
    return tasks


def voc(name):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = (
        f"<object><name>{label}</name><bndbox>{corners.format(*box)}</bndbox></object>"
        for file, label, *box in BOXES
        if file == name
    )
    stale = "<filename>b.jpg</filename><group>may</group>"
    return f"Annotations/{name[0]}.xml", f"<annotation>{stale}{''.join(objects)}</annotation>"


def hugging_face(name):
    boxes = [(label, [x, y, r - x, b - y]) for file, label, x, y, r, b in BOXES if file == name]
    objects = {"bbox": [box for _, box in boxes], "category": [label for label, _ in boxes]}
    return json.dumps({"file_name": f"images/{name}", "objects": objects, "group": "may"})


CSV = "file,class,xmin,ymin,xmax,ymax,group\n" + "".join(
    ",".join(map(str, [*box, "may\n"])) for box in BOXES
)


@pytest.mark.parametrize(
    "files",
    [
        [("annotations/instances.json", json.dumps(coco()))],
        [("export.json", json.dumps(label_studio(short=False)))],
        [("export.json", json.dumps(label_studio(short=True)))],
        [("metadata.jsonl", f"{hugging_face('a.jpg')}\n\n{hugging_face('b.jpg')}\n")],
        [("boxes.csv", CSV)],
        [voc("a.jpg"), voc("b.jpg")],
    ],
    ids=["coco", "label studio", "its short form", "hugging face", "csv", "voc"],
)
def test_every_format_gives_the_same_boxes(files, tmp_path):
    wanted = [f"images/{file} {label} {','.join(map(str, box))}" for file, label, *box in BOXES]
    folder = written(tmp_path / "set", "images/a.jpg", "images/b.jpg", *files)
    archive = zipped(tmp_path / "set.zip", "images/a.jpg", "images/b.jpg", *files)
    own = folder / files[0][0]
    for source in (folder, archive, own.parent if len(files) > 1 else own):
        assert learned(source) == wanted
        records = [entry.request() for entry in open_source(source, labelled=False)]
        assert [record.box for record in records] == [tuple(box) for _, _, *box in BOXES]
        assert len({record.id for record in records}) == 3
        assert all(record.metadata == {"group": "may"} for record in records)
    whole = ["images/a.jpg cat", "images/a.jpg dog", "images/b.jpg dog"]
    assert learned(folder, whole_images=True) == whole
    assert learned(folder, whole_images=True, labelled=False) == ["images/a.jpg", "images/b.jpg"]


def test_coco_with_gaps(tmp_path, caplog):
    document = coco()
    document["images"].append({"id": 1, "file_name": "empty.jpg"})
    first, second, third = document["annotations"]
    del first["bbox"]
    second["category_id"], third["image_id"] = 99, 99
    source = table(tmp_path, json.dumps(document), "a.jpg", name="a.json")
    whole, category, image = learned(source)
    assert whole == "a.jpg cat" and "category 99" in category and "not among the images" in image
    assert "no annotation" in caplog.text and "(2 in all)" in caplog.text
    del document["images"][0]["id"]
    with pytest.raises(SrdaError, match=r"COCO.*'id' is missing"):
        open_source(table(tmp_path, json.dumps(document), name="a.json"))


def test_label_studio_takes_only_what_people_agree_on(tmp_path):
    def said(label, **flags):
        return {"result": [{"from_name": "pet", "value": {"choices": [label]}}], **flags}

    turned = {"x": 50, "y": 10, "width": 20, "height": 30, "rotation": 90, "labels": ["cat"]}
    annotations = [
        [said("cat"), said("cat"), said("dog", was_cancelled=True)],
        [said("cat"), said("dog", ground_truth=True)],
        [{"result": [{"original_width": 100, "original_height": 100, "value": turned}]}],
        [said("cat"), said("dog")],
        [],
    ]
    data = {"photo": "/data/local-files/?d=home/a.jpg"}
    tasks = [{"data": data, "annotations": one, "predictions": [said("x")]} for one in annotations]
    *good, torn, undone = learned(table(tmp_path, json.dumps(tasks), "a.jpg", name="a.json"))
    assert good == ["a.jpg cat", "a.jpg dog", "a.jpg cat 20,10,50,30"]
    assert "disagree" in torn and undone == "it has no label"


def test_a_workbook_with_notes_and_a_title(tmp_path):
    rows = [["Parts"], [], [None, "File Name", "Class", "Group"], [None, "a.jpg", 7, 1.0]]
    source = workbook(written(tmp_path, "a.jpg") / "a.xlsx", notes=[["Read me"]], data=rows)
    (entry,) = open_source(source)
    assert (entry.label, entry.metadata) == ("7", {"group": "1"})
    assert open_source(source, group="may")[0].metadata == {"group": "may"}
    source.write_bytes(source.read_bytes()[:500])
    with pytest.raises(SrdaError, match="damaged"):
        open_source(source)


def test_python_values(tmp_path):
    path = written(tmp_path, "a") / "a"
    array = np.asarray(Image.open(path))
    images = [path, path.read_bytes(), Image.open(path), array]
    for values in (images, iter(images), pd.Series(images, index=[9, 8, 7, 6])):
        assert learned(values, label="x") == ["a x"] * 4
    labels = [np.int64(1), 1.0, b"1", np.array(1)]
    assert learned(zip(images, labels, strict=True)) == ["a 1"] * 4
    frame = pd.DataFrame({"image": pd.Series(images), "label": pd.array([1, 1, 1, None], "Int64")})
    assert learned(frame) == [*["a 1"] * 3, "it has no label"]
    assert len(open_source(np.zeros((5, 8, 8, 3), np.uint8), labelled=False)) == 5
    assert learned({"image": images, "label": labels}) == ["a 1"] * 4
    assert learned([{"image": image, "label": 1} for image in images]) == ["a 1"] * 4
    with pytest.raises(SrdaError, match=r"zip\(images, labels\)"):
        open_source((np.zeros((5, 8, 8, 3)), np.arange(5)))
    with pytest.raises(SrdaError, match="a source is a path"):
        open_source(7)
