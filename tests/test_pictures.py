import struct
import subprocess
import sys
import zlib

import numpy as np
import pi_heif
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

from srda_producers.imaging import decoding, resizing
from srda_producers.imaging.limits import MAX_SIDE
from srda_producers.pictures import MAX_BYTES, file_bytes, picture, shrink
from srda_schemas import BadRecord
from tests.support import drawing, encoded

UPRIGHT = drawing("stripes")

pillow_heif.register_heif_opener()  # for its encoder
pi_heif.register_heif_opener()  # takes the decoding back


def seen(data):
    return np.asarray(picture(data, (96, 96)), dtype=float)


def assert_looks_like(data, image):
    assert np.abs(seen(data) - np.asarray(image.convert("RGB"))).mean() < 8


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF"])
def test_formats_are_decoded_by_content(format, tmp_path):
    (path := tmp_path / "picture.txt").write_bytes(encoded(UPRIGHT, format))
    assert_looks_like(file_bytes(path), UPRIGHT)


@pytest.mark.parametrize("format", ["GIF", "WEBP", "PNG", "TIFF"])
def test_an_animation_gives_its_first_frame(format):
    data = encoded(UPRIGHT, format, save_all=True, append_images=[drawing("dots")])
    assert_looks_like(data, UPRIGHT)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_exif_rotation_is_undone(format):
    (exif := Image.Exif())[0x0112] = 6
    data = encoded(UPRIGHT.transpose(Image.Transpose.ROTATE_90), format, exif=exif.tobytes())
    assert_looks_like(data, UPRIGHT)


@pytest.mark.parametrize(("mode", "format"), [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG")])
def test_other_modes_look_as_in_a_viewer(mode, format):
    image = UPRIGHT.quantize() if mode == "P" else UPRIGHT.convert(mode)
    assert_looks_like(encoded(image, format), image)
    assert_looks_like(file_bytes(image), image)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled(format):
    grey = ImageOps.grayscale(UPRIGHT)
    assert_looks_like(encoded(Image.fromarray(np.asarray(grey, np.uint16) * 257), format), grey)


def test_a_colour_profile_is_applied_and_a_broken_one_ignored():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for each in (profile, b"broken"):
        assert_looks_like(encoded(UPRIGHT, icc_profile=each), UPRIGHT)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("hidden", ["black", "red"])
def test_transparency_is_white_whatever_it_hides(mode, hidden):
    image = Image.new("RGBA", (8, 8), hidden).convert(mode)
    image.putalpha(0)
    assert (seen(encoded(image)) == 255).all()


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (encoded(UPRIGHT, "JPEG")[:900], "truncated"),
        (encoded(UPRIGHT)[:-60], "truncated"),
    ],
    ids=["empty", "text", "jpeg", "png"],
)
def test_bad_files_say_why(data, reason):
    with pytest.raises(BadRecord, match=reason):
        seen(data)


def test_limits_are_judged_from_the_header(tmp_path):
    header = b"IHDR" + struct.pack(">II5B", 12_000, 12_000, 8, 2, 0, 0, 0)
    small = encoded(UPRIGHT)
    with pytest.raises(BadRecord, match="megapixels"):
        seen(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    with (path := tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(BadRecord, match="MiB"):
        file_bytes(path)


def test_shrinking_keeps_the_picture_and_leaves_small_files_alone():
    large = encoded(UPRIGHT.resize((1500, 1500)), "BMP")
    small = shrink(large, 500_000)
    assert len(small) <= 500_000
    assert_looks_like(small, UPRIGHT)
    assert shrink(small, 500_000) is small


def test_a_side_has_a_limit():
    assert seen(encoded(Image.new("1", (MAX_SIDE, 1), 1))).min() == 255
    for size in [(1, MAX_SIDE + 1), (MAX_SIDE + 1, 1)]:
        with pytest.raises(BadRecord, match="pixels a side"):
            seen(encoded(Image.new("1", size)))


@pytest.mark.parametrize("size", [(300, 200), (200, 336), (200, 337), (20, 2500), (2500, 20)])
@pytest.mark.parametrize("kind", ["1", "P", "LA", "RGBA", "I;16", "F", "P-", "RGB-", "I;16-"])
def test_strips_give_exactly_the_pixels_of_the_whole(kind, size, monkeypatch):
    """A minus marks a transparent colour."""
    random, mode = np.random.default_rng(0), kind.rstrip("-")
    if mode in ("I;16", "F"):
        values = random.random(size[::-1]) * np.linspace(1, 60_000, size[1])[:, None]
        image = Image.fromarray(values.astype("f4" if mode == "F" else "u2"))
    else:
        image = Image.frombytes("RGBA", size, random.bytes(4 * size[0] * size[1]))
        image = image if "A" in mode else image.convert("RGB")
        image = image.convert(mode)
    options = {"transparency": image.getpixel((5, 5))} if kind != mode else {}
    data = encoded(image, "TIFF" if mode == "F" else "PNG", **options)
    for resample in (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC):
        monkeypatch.setattr(resizing, "STRIP_PIXELS", 10**9)
        whole = picture(data, (64, 64), resample)
        monkeypatch.setattr(resizing, "STRIP_PIXELS", 7000)
        assert picture(data, (64, 64), resample).tobytes() == whole.tobytes()


@pytest.mark.parametrize(("progressive", "pixels"), [(False, 100**2), (True, 800**2)])
def test_a_jpeg_counts_at_the_scale_that_it_is_held_in(progressive, pixels):
    data = encoded(UPRIGHT.resize((800, 800)), "JPEG", progressive=progressive)
    assert decoding._draft(decoding.read_header(data), data, 96) == pixels


def test_heic_is_decoded_without_the_gpl_package():
    script = """
import sys
sys.modules["pillow_heif"] = None
from srda_producers.pictures import picture, read_header
data = sys.stdin.buffer.read()
print(type(read_header(data)).__module__, picture(data, (8, 8)).size)
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script], input=encoded(UPRIGHT, "HEIF")
    )
    assert printed.strip() == b"pi_heif.as_plugin (8, 8)"
