"""Deep pixels, odd files, boxes, arrays and kept pictures. Each test makes its own files."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms, PngImagePlugin

from srda_producers.imaging import resizing, thumbnails
from srda_producers.imaging.rendering import Renderer, passed_along
from srda_producers.pictures import file_bytes, media_type, picture, shrink
from srda_schemas import BadRecord, Box
from tests.support import drawing, encoded

_Y, _X = np.mgrid[:96, :128] / np.array([95, 127])[:, None, None]
GREY = 0.55 * _X**2 + 0.45 * (np.hypot(_X - 0.4, _Y - 0.3) * 6 % 1 > 0.7)  # from 0 to 1
COLOUR = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])
NOISE = np.random.default_rng(0).integers(0, 256, (300, 1300, 3), dtype=np.uint8)
renderings = pytest.mark.parametrize("rendering", [1, 2])


def eight(values):
    return Image.fromarray((values * 255).round().astype(np.uint8))


def counts(values, top, low=0):
    return (low + values * top).round().astype(np.uint16)


def tiff(values, **options):
    tifffile.imwrite(out := io.BytesIO(), values, metadata=None, **options)
    return out.getvalue()


def spotted(values, spot):
    values = values.copy()
    values[0, :3] = spot
    return values


def seen(data, rendering=2, box=None):
    return np.asarray(picture(data, (64, 64), box=box, rendering=rendering), dtype=float)


def assert_shows(data, image, rendering=2, box=None, within=4):
    assert np.abs(seen(data, rendering, box) - seen(encoded(image), rendering)).mean() < within


DEEP_GREY = {
    "10 bits": lambda: tiff(counts(GREY, 1023)),
    "12 bits, LZW": lambda: tiff(counts(GREY, 4095), compression="lzw", predictor=True),
    "12 bits, big-endian": lambda: tiff(counts(GREY, 4095), byteorder=">"),
    "12 bits, hot pixels": lambda: tiff(spotted(counts(GREY, 4095), 65535)),
    "14 bits, PNG": lambda: encoded(Image.fromarray(counts(GREY, 16383))),
    "12 bits, PGM": lambda: encoded(Image.fromarray(counts(GREY, 4095)), "PPM"),
    "12 bits, JPEG 2000": lambda: encoded(Image.fromarray(counts(GREY, 4095)), "JPEG2000"),
    "12 bits, alpha": lambda: imagecodecs.png_encode(
        np.dstack([counts(GREY, 4095), counts(GREY * 0 + 1, 65535)])
    ),
    "thermal counts": lambda: encoded(Image.fromarray(counts(GREY, 950, 51200))),
    "white is zero": lambda: tiff(counts(1 - GREY, 4095), photometric="miniswhite"),
    "signed": lambda: tiff((GREY * 1400 - 1000).astype("i2")),
    "signed bytes": lambda: tiff((GREY * 255 - 128).astype("i1")),
    "32 bits": lambda: tiff((GREY * 4e9).astype("u4")),
    "a mask": lambda: tiff(counts(GREY, 40)),
    "half floats": lambda: tiff(GREY.astype("f2")),
    "doubles, BigTIFF": lambda: tiff(GREY, bigtiff=True),
    "just past 1": lambda: tiff(spotted(GREY, 1.02).astype("f4")),
    "decibels": lambda: tiff((GREY * 25 - 30).astype("f4")),
    "tiny": lambda: tiff((GREY * 1e-9).astype("f4")),
    "NaN": lambda: tiff(spotted(GREY, [np.nan, np.inf, -np.inf]).astype("f4")),
    "no data": lambda: tiff(
        np.where(GREY < 0.01, -9999, GREY).astype("f4"), extratags=[(42113, "s", 0, "-9999")]
    ),
    "sideways": lambda: tiff(np.rot90(counts(GREY, 4095)), extratags=[(274, "H", 1, 6)]),
}
DEEP_COLOUR = {
    "TIFF": lambda: tiff(counts(COLOUR, 4095), photometric="rgb"),
    "PNG": lambda: imagecodecs.png_encode(counts(COLOUR, 4095)),
    "PPM": lambda: b"P6 128 96 65535\n" + counts(COLOUR, 4095).astype(">u2").tobytes(),
    "floats in tiles": lambda: tiff(COLOUR.astype("f4"), photometric="rgb", tile=(32, 32)),
    "planes": lambda: tiff(
        np.moveaxis(counts(COLOUR, 1023), 2, 0), photometric="rgb", planarconfig="separate"
    ),
    "marked grey": lambda: tiff(
        np.asarray(eight(COLOUR)), photometric="minisblack", planarconfig="contig"
    ),
    "with infrared": lambda: tiff(
        counts(np.dstack([COLOUR, GREY * 0]), 4095), photometric="rgb", extrasamples=[0]
    ),
}


@pytest.mark.parametrize("kind", [*DEEP_GREY, *DEEP_COLOUR])
def test_deep_pixels_show_with_their_contrast_also_after_shrinking(kind):
    data = bytes((DEEP_GREY | DEEP_COLOUR)[kind]())
    wanted = eight(GREY if kind in DEEP_GREY else COLOUR)
    assert_shows(data, wanted)
    small = shrink(data + bytes(20_000), 20_000)
    assert len(small) <= 20_000
    assert_shows(small, wanted, within=10)


def test_a_range_that_is_filled_or_declared_is_not_stretched():
    dull = 0.3 + 0.4 * GREY
    assert_shows(tiff(counts(dull, 4095)), eight(dull), within=1)
    window = "ImageJ=1.54f\nmin=1000.0\nmax=3000.0\n"
    assert_shows(tiff(counts(dull, 2000, 1000), description=window), eight(dull), within=1)
    whole_type = [(281, "H", 1, 65535)]
    assert_shows(tiff(counts(dull, 16383), extratags=whole_type), eight(dull), within=1)
    assert (seen(tiff(np.zeros((8, 8), "f4"))) == 0).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_pixels_are_turned_as_others_are(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    deep, plain = (
        encoded(i, exif=exif) for i in (Image.fromarray(counts(GREY, 4095)), eight(GREY))
    )
    assert np.abs(seen(deep) - seen(plain)).max() <= 2


def test_the_first_rendering_keeps_its_dark_frames_and_says_so(caplog):
    resizing._warn_of_darkness.cache_clear()
    data = tiff(counts(GREY, 4095))
    for each in (data, shrink(data, 20_000)):
        assert_shows(each, eight(GREY / 16), rendering=1, within=1)
    assert caplog.text.count("nearly black") == 1
    assert_shows(tiff(GREY), eight(GREY), rendering=1)  # it used to be refused, so it may be read


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (tiff(np.zeros((8, 8, 5), "u2"), photometric=1, planarconfig=1), "TIFF with 5 bands"),
        (tiff(np.zeros((8, 8), "c8")), "TIFF of complex"),
        (tiff(counts(GREY, 4095))[:-3000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL"),
        (bytes(128) + b"DICM", "DICOM"),
        (b'<?xml version="1.0"?>\n<svg>', "SVG"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"\0\0\0\x18ftypmp42", "video"),
        (b"\xff\xd8\xff\xc1\0\x0b\x0c\0\x08\0\x08\x01\x01\x11\0", "12-bit JPEG"),
        (b"\xff\xd8\xff\xe0\0\x10JF", "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_read_is_named(data, reason):
    with pytest.raises(BadRecord, match=reason):
        seen(data)


def test_a_deep_tiff_is_judged_from_its_header():
    data = bytearray(tiff(np.zeros((8, 8, 3)), photometric="rgb"))
    for tag in tifffile.TiffFile(io.BytesIO(data)).pages.first.tags.values()[:2]:
        struct.pack_into("<I", data, tag.valueoffset, 10_000)
    with pytest.raises(BadRecord, match="unpack past the limit"):
        seen(bytes(data))


@renderings
def test_odd_or_large_metadata_is_no_reason_to_refuse(rendering):
    sideways, wanted = eight(np.rot90(COLOUR)), eight(COLOUR)
    # Orientation 6, and a latitude written as text.
    first = struct.pack("<H" + "HHII" * 2 + "I", 2, 274, 3, 1, 6, 0x8825, 4, 1, 38, 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + first + struct.pack("<HHHI4sI", 1, 2, 2, 3, b"10", 0)
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "x" * 2**21, zip=True)
    plain, jpeg = encoded(wanted), encoded(sideways, "JPEG", quality=98, subsampling=0, exif=exif)
    files = [
        jpeg,
        file_bytes(Image.open(io.BytesIO(jpeg))),
        jpeg[:2] + b"\xff\xe2\0\x0eICC_PROFILE\0" + jpeg[2:],
        encoded(sideways, exif=exif, pnginfo=text),
        encoded(wanted, exif=b"Exif\0\0" + bytes(16)),
        plain[:33] + b"\0\0\0\3tEXta\0b" + bytes(4) + plain[33:],  # a wrong checksum
        plain[:-12],
    ]
    for data in files:
        assert_shows(data, wanted, rendering)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_needs_every_pixel_but_no_end_marker(options):
    whole = encoded(eight(COLOUR), "JPEG", **options)
    for trailer in (b"", bytes(500), b"\0\0\0\x18ftypmp42" + NOISE.tobytes()[:9000]):
        assert (seen(whole[:-2] + trailer) == seen(whole)).all()
    markers = [at for at in range(len(whole) - 2) if whole[at] == 0xFF and whole[at + 1]]
    for end in {*markers, *range(3, len(whole) - 8, 97)} - {0}:
        with pytest.raises(BadRecord):
            seen(whole[:end])


@renderings
def test_a_box_is_cut_from_the_upright_picture(rendering):
    large, box = eight(COLOUR).resize((1280, 960)), Box(100, 200, 500, 440)
    (exif := Image.Exif())[0x0112] = 6
    data = encoded(large.transpose(Image.Transpose.ROTATE_90), "JPEG", quality=95, exif=exif)
    assert_shows(data, large.crop(box), rendering, box)
    assert_shows(shrink(data, 100_000, box), large.crop(box), rendering)
    assert_shows(data, large.crop((0, 700, 300, 960)), rendering, Box(-9, 700, 300, 999))
    for outside, reason in [((1280, 0, 1300, 9), "lies outside"), ((0, 900, 9, 1280), "mostly")]:
        with pytest.raises(BadRecord, match=f"{reason}.* 1280 pixels wide and 960 high"):
            seen(data, rendering, Box(*outside))


def test_a_box_of_deep_pixels_has_the_shades_of_the_whole():
    data, box = tiff(counts(GREY, 950, 51200)), Box(40, 64, 56, 72)
    assert_shows(data, eight(GREY).crop(box), box=box)
    assert_shows(shrink(data, 9000, box), eight(GREY).crop(box))


def test_arrays_tensors_and_open_files_are_the_image_that_they_hold(tmp_path):
    image = eight(COLOUR)
    array, wanted = np.asarray(image), file_bytes(image)
    tensor = torch.tensor(array).permute(2, 0, 1)
    (path := tmp_path / "a.png").write_bytes(wanted)
    (written := io.BytesIO()).write(wanted)
    arrays = [array, array / 255, array * 1.0, array.astype(int), array[..., ::-1][..., ::-1]]
    tensors = [tensor, tensor[None], (tensor / 255).requires_grad_()]
    with path.open("rb") as file:
        for each in (*arrays, *tensors, file, written, bytearray(wanted), np.str_(path)):
            assert file_bytes(each) == wanted
    grey = np.asarray(eight(0.1 * GREY))
    assert file_bytes(grey[None] / 255) == file_bytes(grey) == file_bytes(Image.fromarray(grey))
    for deep in (counts(GREY, 950, 51200), GREY * 25 - 30, counts(GREY, 4095).astype(int)):
        assert_shows(file_bytes(deep), eight(GREY))
    assert_shows(file_bytes(counts(COLOUR, 4095)), image)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (np.zeros(960), "not one image"),
        (np.zeros((2, 8, 8, 3)), "not one image"),
        (np.zeros((0, 8)), "not one image"),
        (np.array([["a.jpg"]]), "not of pixel values"),
        ((COLOUR - 0.45) / 0.22, "normalised"),
        (io.StringIO("x"), "'rb'"),
        (None, "not NoneType"),
    ],
)
def test_what_is_not_one_picture_says_why(given, reason):
    with pytest.raises(BadRecord, match=reason):
        file_bytes(given)


@renderings
@pytest.mark.parametrize(
    ("size", "kept"),
    [((700, 560), (320, 256)), ((200, 150),) * 2, ((32, 32),) * 2, ((9000, 3), (1024, 3))],
)
def test_a_kept_picture_is_small_upright_and_bare(size, kept, rendering):
    image, renderer = eight(COLOUR).resize(size), Renderer((224, 224), Image.BICUBIC, rendering)
    (exif := Image.Exif()).update({0x0112: 6, 0x010F: "secret"})
    options = {"quality": 98, "subsampling": 0, "exif": exif, "comment": "secret"}
    data = encoded(image.transpose(Image.Transpose.ROTATE_90), "JPEG", **options)
    pixels, small = renderer.view(data, keep=True)
    assert (pixels == renderer.view(data).pixels).all()
    opened = Image.open(io.BytesIO(small))
    assert opened.size == kept and opened.get_format_mimetype() == media_type(small)
    assert b"secret" not in small and passed_along(small) is small
    assert_shows(small, image)


def test_a_small_jpeg_is_kept_without_encoding_it_again():
    (exif := Image.Exif())[0x010F] = "secret"
    data = encoded(drawing("dots", size=200), "JPEG", exif=exif, comment="secret") + b"secret"
    small = passed_along(data)
    assert b"secret" not in small and (seen(small) == seen(data)).all()
    assert passed_along(b"\xff\xd8 no picture") is None


@pytest.mark.parametrize("size", [(85, 85), (180, 180), (341, 256), (1300, 300)])
def test_even_noise_is_kept_in_25_kilobytes(size):
    small = thumbnails.thumbnail(noise := Image.fromarray(NOISE[: size[1], : size[0]]))
    assert len(small) <= 25_000
    assert Image.open(io.BytesIO(small)).size == thumbnails.reduced_size(noise.size)


def test_a_profile_is_applied_unless_it_is_srgb():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    assert_shows(encoded(eight(COLOUR), icc_profile=srgb), eight(COLOUR), within=0.01)
    assert_shows(encoded(eight(COLOUR), icc_profile=swapped), eight(COLOUR[..., ::-1]))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("size", [(1, 1), (32, 32), (500, 375), (2100, 40)])
def test_both_resizers_give_one_picture(mode, size, monkeypatch):
    data = encoded(eight(0.1 + 0.8 * COLOUR).resize(size).convert(mode), "TIFF")
    quick = seen(data)
    monkeypatch.setattr(resizing, "_HAS_SIMD_RESIZER", False)
    assert np.abs(quick - seen(data)).max() <= 3


def test_the_first_rendering_gives_the_pixels_that_it_always_has():
    """The checksum is from the first release."""
    image = Image.fromarray(NOISE[:, :400])
    files = [encoded(image.convert(mode), "TIFF") for mode in ("RGB", "RGBA", "L", "CMYK", "F")]
    pixels = b"".join(picture(data, (224, 224)).tobytes() for data in files)
    assert zlib.crc32(pixels) == 3226613855
