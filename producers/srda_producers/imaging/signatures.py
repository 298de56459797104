"""Say what a file is, when it cannot be opened as an image."""

import re

_READ = "JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF, HEIC, JPEG 2000 and PNM"
_CONVERT = f"convert it to one of {_READ}"

# How a file begins, what it then is, and what its owner can do.
_KINDS = [
    (rb"version https://git-lfs", "a Git LFS pointer", "fetch the file with `git lfs pull`"),
    (rb"(\.\./)*(\.git)?/annex/objects/", "a git-annex pointer", "run `git annex get`"),
    (rb"\xff\x0a|\0\0\0\x0cJXL ", "JPEG XL", _CONVERT),
    (rb"II\xbc\x01", "JPEG XR", _CONVERT),
    (rb".{128}DICM", "DICOM", _CONVERT),
    (rb"SIMPLE  =", "FITS", _CONVERT),
    (rb"v/1\x01", "OpenEXR", _CONVERT),
    (rb"#\?(RADIANCE|RGBE)", "Radiance HDR", _CONVERT),
    (rb"8BPS", "a Photoshop document", _CONVERT),
    (rb"gimp xcf", "a GIMP document", _CONVERT),
    (rb"\0\0[\x01\x02]\0[^\0]\0|icns", "an icon", _CONVERT),
    (rb"DDS |qoif", "a DDS or QOI texture", _CONVERT),
    (rb"FUJIFILM|IIR[OS]|IIU\0|.{4}ftypcrx ", "a camera's raw file", _CONVERT),
    (rb"%PDF|%!PS", "a PDF or PostScript document", _CONVERT),
    (rb"\x93NUMPY", "a NumPy array", "pass the array itself in Python, or save it as TIFF"),
    (rb"\x89HDF", "an HDF5 file", "save each of its images as a file"),
    (rb".{4}ftyp(?!avi|hei|mif)|RIFF.{4}AVI |\x1aE\xdf\xa3", "a video", "send its frames"),
    (rb"PK\x03\x04|\x1f\x8b|7z\xbc\xaf|Rar!", "an archive", "unpack it"),
    (rb"\0\x05\x16\x07|book\0\0\0\0mark|L\0\0\0\x01\x14\x02\0", "a shortcut", "use its target"),
    (rb"data:image/|/9j/|iVBORw0K", "base64 text", "decode it first"),
    (rb"(?i)(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<svg", "an SVG drawing", _CONVERT),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)", "a web page", "its download may have failed"),
    (rb"https?://", "a link", "fetch the file that it points at"),
]
_READABLE = rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF.{4}WEBP|.{4}ftyp(avi|hei|mif)|\0\0\0\x0cjP  "


def why_unreadable(data: bytes) -> str:
    """
    >>> why_unreadable(b"PK\\3\\4")
    'it is an archive, not an image that srda reads; unpack it'
    """
    start = data[:1024]
    if re.match(_READABLE, start, re.DOTALL):
        return "it is truncated or damaged: its header cannot be read"
    for pattern, kind, remedy in _KINDS:
        if re.match(pattern, start, re.DOTALL):
            return f"it is {kind}, not an image that srda reads; {remedy}"
    return f"it is not an image in a known format; srda reads {_READ}"
