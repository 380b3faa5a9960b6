"""A valid file of an unsupported type is named, and never called damaged."""

import gzip
import io
import tarfile
import zipfile

import imagecodecs
import numpy as np
import pytest

from phasecast import read_depth, read_picture, read_subject
from phasecast.errors import ImageError
from phasecast.io.video_file import VideoFile
from support.sample_data import encode_image_bytes

PIXELS = np.zeros((16, 16, 3), np.uint8)


def encode_tar():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a"))
    return file.getvalue()


FILES = {
    "PDF": encode_image_bytes(PIXELS, "PDF"),
    "EPS": encode_image_bytes(PIXELS, "EPS"),
    "JPEG2000": encode_image_bytes(PIXELS, "JPEG2000"),
    "TGA": encode_image_bytes(PIXELS, "TGA"),
    "Netpbm": encode_image_bytes(PIXELS, "PPM"),
    "JPEG XL": imagecodecs.jpegxl_encode(PIXELS),
    "JPEG of more than 8 bits": imagecodecs.jpeg8_encode(PIXELS.astype("u2"), bitspersample=12),
    "SVG": b'<?xml version="1.0"?>\n<!-- logo -->\n<svg viewBox="0 0 9 9"><path d="M 1 2"/></svg>',
    "PSD": b"8BPS\0\1" + bytes(34),
    "DICOM": bytes(128) + b"DICM\2\0\0\0UL",
    "camera raw": b"\0\0\0\x18ftypcrx \0\0\0\1crx isom",
    "MP4": b"\0\0\0\x18ftypisom\0\0\2\0isommp41",
    "Matroska": b"\x1a\x45\xdf\xa3\x9f\x42\x86\x81\x01",
    "PLY": b"ply\nformat ascii 1.0\nend_header\n",
    "gzip": gzip.compress(b"a"),
    "tar": encode_tar(),
}


@pytest.mark.parametrize("read", [read_picture, read_depth])
@pytest.mark.parametrize("name", FILES)
def test_unsupported_file_is_named(read, name):
    with pytest.raises(ImageError, match=f"it is an? [^,]*{name}") as caught:
        read(FILES[name])
    assert "damaged" not in str(caught.value)


@pytest.mark.parametrize("name", ["PDF", "DICOM", "PLY"])
def test_other_file_given_as_a_video_is_named(tmp_path, name):
    (tmp_path / "film").write_bytes(FILES[name])
    with pytest.raises(ImageError, match=f"it is a {name} \\w+, not a video"):
        VideoFile(tmp_path / "film")


def encode_usdz():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("scan.usdc", b"PXR-USDC")
    return file.getvalue()


@pytest.mark.parametrize("read", [read_picture, read_subject])
@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("OFF", b"OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n"),
        ("PCD", b"# .PCD v0.7\nFIELDS x y z\nDATA ascii\n1 2 3\n"),
        ("FBX", b"; FBX 7.4.0 project file\n"),
        ("COLLADA", b'<?xml version="1.0"?>\n<COLLADA><p>0 1 2</p></COLLADA>'),
        ("USD", encode_usdz()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_3d_file_is_named(read, name, data):
    with pytest.raises(ImageError, match=f" is an? {name} "):
        read(data)


def test_unknown_file_is_not_called_damaged():
    with pytest.raises(ImageError, match="image: it is not a PNG"):
        read_picture(bytes(range(1, 99)))


@pytest.mark.parametrize("point_count", [3, 50_000])
def test_xyz_cloud_is_rejected_with_the_format_to_use(point_count):
    with pytest.raises(ImageError, match="point cloud, save it as PLY"):
        read_subject(b"0.125 0.250 0.500 200 100 30\n" * point_count)
