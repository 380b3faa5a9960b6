"""File signatures, and the name of a file's type for the message that rejects it."""

import io
import re
from contextlib import suppress

from PIL import Image

NPZ_ARCHIVE = "an NPZ archive"
RAW_PHOTO = "a camera raw file"
NPY_SIGNATURE = b"\x93NUMPY"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
HEADER_BYTES = 2**16  # the part of a file from which its format is detected
UNSUPPORTED_GEOMETRY_SIGNATURES = {
    "a Blender scene": rb"BLENDER",
    "an FBX scene": rb"Kaydara FBX|; FBX",
    "a USD scene": rb"PXR-USDC|#usda |PK\x03\x04.{26}[ -~]+\.usd",
    "a COLLADA scene": rb"(\xef\xbb\xbf)?\s*(<[?!].*)?<COLLADA",
    "a STEP model": rb"ISO-10303-21",
    "an OFF mesh": rb"\s*OFF\s",
    "a Draco mesh": rb"DRACO",
    "a PCD point cloud": rb"\s*# \.PCD",
    "a LAS or E57 point cloud": rb"LASF|ASTM-E57",
}
# The first pattern that matches at the start of the file names it.
_SIGNATURES = {
    "a PDF document": rb"%PDF-",
    "a PostScript or EPS drawing": rb"%!PS|\xc5\xd0\xd3\xc6",
    "an HTML page": rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)",
    "an SVG drawing": rb"(\xef\xbb\xbf)?\s*(<[?!].*)?<svg[\s>]",
    "a Photoshop (PSD) document": rb"8BPS",
    "a GIMP (XCF) document": rb"gimp xcf",
    "a DICOM file": rb".{128}DICM",
    "a FITS file": rb"SIMPLE  =",
    "a NIfTI volume": rb".{344}n[+i]1\0",
    "a Zeiss CZI file": rb"ZISRAWFILE",
    "a Nikon ND2 file": rb"\xda\xce\xbe\x0a",
    "a Leica LIF file": rb"\x70\0\0\0.{4}\x2a",
    "a DPX or Cineon image": rb"SDPX|XPDS|\x80\x2a\x5f\xd7",
    "a KTX texture": rb"\xabKTX",
    "a JPEG XL image": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a JPEG XR image": rb"II\xbc\x01",
    "a JPEG of more than 8 bits": rb"\xff\xd8.*\xff[\xc1\xc3]\0[\x0b\x11][\x09-\x10]",
    "an EXR image": rb"v/1\x01",
    "a PFM image": rb"P[fF]\s+\d+\s+\d+\s",
    "a Netpbm (PBM, PGM or PPM) image": rb"P[1-6]\s+[#\d]|P7\s+[#A-Z]",
    "a Radiance HDR image": rb"#\?(RADIANCE|RGBE)",
    RAW_PHOTO: rb"FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0|FOVb|\0MRM|.{4}ftypcrx |II\*\0.{4}CR\x02",
    "an audio file": rb"RIFF.{4}WAVE|fLaC|ID3[\x02-\x04]|.{4}ftypM4A ",
    "an MP4 or QuickTime video": rb"\0.{3}(ftyp(?!hei|hev|mif1|msf1|avi)|moov|mdat|wide)",
    "a Matroska or WebM video": rb"\x1a\x45\xdf\xa3",
    "an AVI video": rb"RIFF.{4}AVI ",
    "an MPEG video": rb"\0\0\x01[\xb3\xba]|(G.{187}){4}",
    "a video": rb"FLV\x01|OggS|YUV4MPEG2|\x30\x26\xb2\x75|\x06\x0e\x2b\x34",
    "a PLY file": rb"ply\r?\n",
    "a GLB scene": rb"glTF",
    **UNSUPPORTED_GEOMETRY_SIGNATURES,
    NPZ_ARCHIVE: rb"PK\x03\x04.{26}[ -~]+\.npy",
    "a ZIP archive": rb"PK(\x03\x04|\x05\x06)",
    "a gzip archive": rb"\x1f\x8b\x08",
    "a tar archive": rb".{257}ustar",
    "a compressed archive": rb"7z\xbc\xaf|Rar!\x1a|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
    "an NPY array": NPY_SIGNATURE,
    "a MATLAB (MAT) file": rb"MATLAB \d",
    "an HDF5 file": rb"\x89HDF",
}


def match_file_signature(data: bytes) -> str | None:
    """Return the type of file that `data` starts as, such as "a PDF document", or None."""
    header = data[:HEADER_BYTES]
    matches = (name for name, pattern in _SIGNATURES.items() if re.match(pattern, header, re.S))
    return next(matches, None)


def describe_file_type(data: bytes) -> str | None:
    """Like `match_file_signature`, and also name every image format that Pillow recognises."""
    if description := match_file_signature(data):
        return description
    with suppress(Exception), Image.open(io.BytesIO(data)) as image:  # This reads only the header.
        return f"an image in the {image.format} format"
    return None
