"""Folders and archives as people download, pack and copy them."""

import gzip
import random
import struct
import tarfile
import zipfile
import zlib

import inflate64
import pytest

from srda_producers.sources import open_source
from srda_schemas import SrdaError
from tests.trees import learned, picture, tarred, written, zipped

PETS = ["cat/1.jpg", "dog/2.jpg"]
LEARNED = ["cat/1.jpg cat", "dog/2.jpg dog"]


@pytest.fixture(params=["folder", "zip"])
def tree(request, tmp_path):
    if request.param == "zip":
        return lambda *files: zipped(tmp_path / "set.zip", *files)
    return lambda *files: written(tmp_path / "set", *files)


def below(prefix, suffix=""):
    return [f"{prefix}/{name}{suffix}" for name in PETS]


def as_pets(prefix):
    return [f"{prefix}/{line}" for line in LEARNED]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("dataset/training_set", "dataset/test_set"),
        ("Train", "test1"),
        ("train2017", "PublicTest"),
        ("asl_alphabet_train", "asl_alphabet_test"),
        ("chest_train", "holdout"),
        ("dogs_train", "unlabeled"),
        ("训练集", "测试集"),
    ],
)
def test_splits_under_any_name_are_refused_or_chosen(tree, train, test):
    source = tree(*below(train), *below(test))
    with pytest.raises(SrdaError, match=r"splits of a data set.*--split train"):
        open_source(source)
    assert learned(source, split="train") == as_pets(train)
    assert learned(source, split="test") == as_pets(test)
    assert sorted(learned(source, split="all")) == sorted(as_pets(train) + as_pets(test))
    with pytest.raises(SrdaError, match="has no split val"):
        open_source(source, split="val")


@pytest.mark.parametrize(
    ("train", "others"),
    [
        (["cat/train/1.jpg", "dog/train/1.jpg"], ["cat/test/1.jpg", "dog/test/1.jpg"]),
        (["cat/train_1.jpg", "dog/train_1.jpg"], ["cat/test_1.jpg", "dog/test_1.jpg"]),
        (PETS, ["test/cat/3.jpg"]),
        (PETS, ["test/3.jpg"]),
        (PETS, ["cat/3.jpg", ("train.txt", "cat/1\ndog/2.jpg 1"), ("lists/test.txt", "3")]),
    ],
)
def test_test_images_are_not_learned_unasked(tree, train, others):
    source = tree(*train, *others)
    with pytest.raises(SrdaError, match="splits"):
        open_source(source)
    assert learned(source, split="train") == [f"{name} {name[:3]}" for name in train]


@pytest.mark.parametrize(
    "classes",
    [
        ["bus", "train"],
        ["bullet_train", "test_tube"],
        ["invalid", "valid"],
        ["art", "photos"],
        ["xl", "y.part"],
    ],
)
def test_classes_that_sound_like_a_layout(tree, classes):
    source = tree(*(f"{name}/{name}_1.png" for name in classes))
    assert [entry.label for entry in open_source(source)] == classes


@pytest.mark.parametrize("wrapper", ["images", "data/train", "Dataset/JPEGImages"])
def test_folders_that_only_hold_the_classes(tree, wrapper):
    source = tree(*below(wrapper), ("meta/classes.txt", "cat\ndog"), ("README", "Pets"))
    assert learned(source) == as_pets(wrapper)


def test_folders_that_the_user_calls_classes(tree):
    source = tree("labels/1.jpg", "photos/2.jpg")
    with pytest.raises(SrdaError, match="--labels-from folders"):
        open_source(source)
    assert learned(source, labels_from="folders") == ["labels/1.jpg labels", "photos/2.jpg photos"]


def test_the_subfolders_of_one_class_never_become_classes(tree):
    with pytest.raises(SrdaError, match="if it is one class add --label"):
        open_source(tree("cat/1.jpg", "cat/may/2.jpg", "cat/june/3.jpg", "cat/june/4.jpg"))


def test_one_class_with_a_table_that_agrees(tree):
    notes = ("list.csv", "path,label\ncat/1.jpg,cat"), ("metadata.json", "{,}")
    assert learned(tree("cat/1.jpg", "cat/2.jpg", *notes)) == ["cat/1.jpg cat", "cat/2.jpg cat"]


def test_a_wrapper_with_stray_files(tmp_path):
    files = *below("pets"), "pets/preview.jpg", ("pets/load.py", "pass"), ("pets/x.bin", b"\0\1")
    assert learned(zipped(tmp_path / "a.zip", *files)) == [*as_pets("pets"), "it has no label"]
    with pytest.raises(SrdaError, match=r"if those are the classes give \S*a/pets,"):
        open_source(written(tmp_path / "a", *files))


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (["images/1.jpg"], "images, which names no class"),
        (["pets/photos/1.jpg"], "names no class|only the folder pets"),
        (["img/1.jpg", "gt/1.png"], "parts of a data set"),
        ([*below("train"), "extra/1.jpg"], "train and other folders, which are splits"),
        (["images/1.jpg", "masks/1.png"], "parts of a data set"),
        (["images/1.jpg", ("labels/1.txt", "0 .5 .5 .1 .1")], "labels/1.txt, as YOLO"),
        (["images/1.jpg", ("key.csv", "a,b\n1.jpg,cat")], "key.csv has no header.*--label-column"),
        (["images/1.jpg", ("key.json", '{"images": [')], "key.json is not valid JSON"),
        ([("a/1.npy", b"\x93NUMPY\1\0")], "no images.*NumPy"),
    ],
)
def test_a_layout_without_labels_is_named(tree, files, reason):
    with pytest.raises(SrdaError, match=reason):
        open_source(tree(*files))


def test_what_lies_beside_images_is_no_failure(tree):
    box = "<bndbox><xmin>0</xmin><ymin>0</ymin><xmax>1</xmax><ymax>1</ymax></bndbox>"
    beside = {
        "cat/1.xml": f"<annotation><object><name>cat</name>{box}</object></annotation>",
        "cat/1.jpg.json": '{"title": "1.jpg"}',
        "cat/1.jpg:Zone.Identifier": "[ZoneTransfer]",
        "cat/1.xmp": "<x:xmpmeta/>",
        "cat/1.CR2": b"II*\0\x10\0\0\0CR",
        "cat/1.MOV": b"\0\0\0\x14ftypqt  ",
        "cat/3.jpg.crdownload": picture("half"),
        "cat/Icon\r": "",
        "dog/cars.txt": "BMW",
        "dog/labels.cache": b"\x80\4\0",
        "docs/paper.pdf": "%PDF-1.4",
        "costs.csv": "café".encode("cp1252"),
        "list.csv": "path,label\ncat/1.jpg,0\ndog/2.jpg,1",
        "~$list.xlsx": b"\0",
        "_SUCCESS": "",
    }
    source = tree(*PETS, "dog/3", "dog/4.txt", *beside.items())
    assert learned(source) == [*LEARNED, "dog/3 dog", "dog/4.txt dog"]
    assert len(open_source(source, labelled=False)) == 4


def test_labels_beside_images(tree):
    table = "metadata.csv", "file_name,label\nimages/1.jpg,cat\nimages/2.jpg,dog"
    assert learned(tree("images/1.jpg", "images/2.jpg", table)) == [
        "images/1.jpg cat",
        "images/2.jpg dog",
    ]


def test_a_kaggle_download(tree, caplog):
    tables = ("train.csv", "id,breed\n1,cat\n2,dog"), ("sample_submission.csv", "id,breed\n1,cat")
    source = tree("train/1.jpg", "train/2.jpg", "train/3.jpg", "test/1.jpg", *tables)
    assert learned(source, split="train") == ["train/1.jpg cat", "train/2.jpg dog"]
    assert "no annotation" in caplog.text and "train/3.jpg" in caplog.text
    assert learned(source, split="test", labelled=False) == ["test/1.jpg"]


def test_folders_and_a_table_that_disagree(tree):
    source = tree("may/1.jpg", "june/2.jpg", ("key.csv", "file,label\n1.jpg,cat\n2.jpg,dog"))
    with pytest.raises(SrdaError, match=r"different labels.*--labels-from"):
        open_source(source)
    assert learned(source, labels_from="files") == ["may/1.jpg cat", "june/2.jpg dog"]
    assert learned(source, labels_from="folders") == ["june/2.jpg june", "may/1.jpg may"]


def test_webdataset_and_partition_folders(tmp_path):
    shard = tarred(tmp_path / "0.tar", "a.jpg", ("a.cls", "0\n"), "b.jpg", ("b.cls", "1"))
    assert learned(shard) == ["a.jpg 0", "b.jpg 1"]
    folder = written(tmp_path / "spark", "label=1.0/a.jpg", "label=a%2Fb/b.jpg")
    assert [entry.label for entry in open_source(folder)] == ["1", "a/b"]


def test_an_archive_is_known_by_its_content(tmp_path):
    for path in (
        zipped(tmp_path / "a.tar.gz", *PETS),
        tarred(tmp_path / "b.zip", *PETS),
        tarred(tmp_path / "c.tar", *PETS, mode="w:gz"),
        tarred(tmp_path / "download", *PETS, mode="w:xz"),
    ):
        assert learned(path) == LEARNED


@pytest.mark.parametrize("mode", ["zip", "w", "w:gz", "w:bz2", "w:xz"])
def test_an_archive_cut_anywhere_is_whole_or_refused(mode, tmp_path):
    inner = zipped(tmp_path / "inner", "x/1.jpg").read_bytes()
    files, path = (PETS[0], ("cat/more.zip", inner), PETS[1]), tmp_path / "a"
    data = (zipped(path, *files) if mode == "zip" else tarred(path, *files, mode=mode)).read_bytes()
    for size in range(0, min(len(data), 4096), 64 if mode == "w" else 7):
        (path := tmp_path / ("a.zip" if mode == "zip" else "a.tar")).write_bytes(data[:size])
        try:
            assert learned(path) == LEARNED, size
        except SrdaError as error:
            assert "cut short" in str(error), size


def test_deflate64(tmp_path):
    noise = random.Random(0).randbytes(5000)
    data, deflater = 3 * (noise + bytes(100_000)), inflate64.Deflater()
    packed = deflater.deflate(data) + deflater.flush()
    with pytest.raises(zlib.error):  # its runs are too long for plain Deflate
        zlib.decompress(packed, -15)
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for name, size in (("x/1.jpg", len(data)), ("x/2.jpg", 10)):
            archive.writestr(name, packed)
            info = archive.filelist[-1]
            info.compress_type, info.file_size, info.CRC = 9, size, zlib.crc32(data[:size])
    good, understated = open_source(path)
    assert good.read() == data
    assert "cannot be unpacked" in understated.request().reason


@pytest.mark.parametrize(
    ("page", "names"), [("cp932", ["表裏", "表面傷"]), ("gbk", ["划痕"]), ("cp866", ["кот"])]
)
def test_names_in_a_local_code_page(page, names, tmp_path):
    class Legacy(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(page), self.flag_bits

    def archive(path, *, with_unicode=False, name="{}/1.jpg"):
        members = [Legacy(name.format(each)) for each in names]
        for info in members if with_unicode else ():
            crc, text = zlib.crc32(info.filename.encode(page)), info.filename.encode()
            info.extra = struct.pack("<HHBI", 0x7075, 5 + len(text), 1, crc) + text
        return zipped(tmp_path / path, *((info, picture("x")) for info in members))

    files = (f"{name}/1.jpg" for name in names)
    tar = tarred(tmp_path / "a.tar", *files, format=tarfile.GNU_FORMAT, encoding=page)
    for source in (archive("a.zip"), tar):
        with pytest.raises(SrdaError, match=f"--names-encoding.*{page} .{{5,12}} gives {names[0]}"):
            open_source(source)
        assert [entry.label for entry in open_source(source, names_encoding=page)] == names
    assert [entry.label for entry in open_source(archive("b.zip", with_unicode=True))] == names
    if page != "cp932":
        assert learned(archive("c.zip", name="cat/{}.jpg")) == ["x cat"]


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("a.zip", b"7z\xbc\xaf'\x1c\0\4", "7-Zip archive; unpack it"),
        ("a.rar", b"Rar!\x1a\7\0\0", "RAR archive"),
        ("a.zip", b"<!DOCTYPE html><title>Sign in", "web page"),
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("a.h5", b"\x89HDF\r\n\x1a\n", "HDF5.*srda reads"),
        ("a.tfrecord", bytes(20), "TFRecord.*srda reads"),
        ("a.csv.gz", gzip.compress(b"path,label\n"), "no tar archive; unpack it"),
        ("a.xyz", b"?", r"a \.xyz file.*srda reads"),
    ],
)
def test_a_kind_of_source_that_is_not_read_is_named(name, data, reason, tmp_path):
    with pytest.raises(SrdaError, match=reason):
        open_source(written(tmp_path, (name, data)) / name)


def test_urls_and_encrypted_archives(tmp_path):
    with pytest.raises(SrdaError, match=r"^s3://photos/a.zip is a URL"):
        open_source("s3://me:secret@photos/a.zip?key=secret")
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("cat/1.jpg", b"cipher")
        archive.filelist[0].flag_bits |= 1
    with pytest.raises(SrdaError, match="encrypted"):
        open_source(path)
