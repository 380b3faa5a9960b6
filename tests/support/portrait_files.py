"""Portrait images with embedded depth maps, in each vendor's format."""

import base64
import io
import struct

import numpy as np
import pillow_heif
from PIL import Image

from support.sample_data import encode_image_bytes

NEAR_M, FAR_M = 0.8, 4.0


def _convert_to_metres(nearness):
    return 1 / (1 / FAR_M + nearness * (1 / NEAR_M - 1 / FAR_M))


def quantise_to_uint8(fraction):
    """Quantise values from 0 to 1 as uint8."""
    return np.rint(255 * fraction).astype(np.uint8)


def _quantise_linear_depth(nearness):
    return quantise_to_uint8((_convert_to_metres(nearness) - NEAR_M) / (FAR_M - NEAR_M))


def _encode_google_depth_map(nearness, format):
    """Encode a PNG with the formulas of Google's depth map metadata."""
    distance_m = _convert_to_metres(nearness)
    inverse = quantise_to_uint8(FAR_M * (distance_m - NEAR_M) / (distance_m * (FAR_M - NEAR_M)))
    return encode_image_bytes(
        inverse if format == "RangeInverse" else _quantise_linear_depth(nearness)
    )


def make_orientation_exif(orientation):
    """Return EXIF tags with only an orientation."""
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def _encode_xmp_jpeg(rgb_image, packet, extension, orientation):
    jpeg = encode_image_bytes(
        rgb_image, "JPEG", xmp=packet.encode(), exif=make_orientation_exif(orientation)
    )
    data = extension.encode()
    segments = b""
    for offset in range(0, len(data), 3000):
        prefix = b"http://ns.adobe.com/xmp/extension/\0" + b"A" * 32
        body = prefix + struct.pack(">II", len(data), offset) + data[offset : offset + 3000]
        segments = b"\xff\xe1" + struct.pack(">H", len(body) + 2) + body + segments
    return jpeg[:2] + segments + jpeg[2:]


def encode_gdepth_jpeg(rgb_image, nearness, orientation=1, format="RangeInverse"):
    """Encode a JPEG with a GDepth map in its extended XMP."""
    packet = (
        f'<rdf:Description GDepth:Format="{format}" GDepth:Near="{NEAR_M}" GDepth:Far="{FAR_M}"/>'
    )
    depth_png = _encode_google_depth_map(nearness, format)
    text = base64.encodebytes(depth_png).decode().replace("\n", "&#xA;")
    return _encode_xmp_jpeg(rgb_image, packet, f'<x GDepth:Data="{text}"/>', orientation)


def encode_dynamic_depth_jpeg(
    rgb_image, nearness, orientation=1, format="RangeInverse", item_semantic="Depth"
):
    """Encode a JPEG in the Dynamic Depth format, with its maps appended."""
    files = {
        "primary_image": b"",
        "android/original_image": encode_image_bytes(rgb_image, "JPEG"),
        "android/depthmap": _encode_google_depth_map(nearness, format),
        "android/confidencemap": encode_image_bytes(quantise_to_uint8(nearness), "JPEG"),
    }
    items = "".join(
        f'<rdf:li><Container:Item Item:Length="{len(file)}" Item:DataURI="{uri}"/></rdf:li>'
        for uri, file in files.items()
    )
    metadata = {"ItemSemantic": item_semantic, "Format": format, "Near": NEAR_M, "Far": FAR_M}
    metadata["DepthURI"] = "android/depthmap"
    camera = "".join(f"<DepthMap:{key}>{value}</DepthMap:{key}>" for key, value in metadata.items())
    jpeg = _encode_xmp_jpeg(rgb_image, "<x/>", f"{items}<rdf:li>{camera}</rdf:li>", orientation)
    return jpeg + b"".join(files.values())


def encode_apple_jpeg(rgb_image, nearness, orientation=1, kind="disparity"):
    """Encode an MPO file with Apple's auxiliary gain and depth images."""

    def make_auxiliary_image(levels, kind):
        metadata = {"AuxiliaryImageType": kind, "FloatMinValue": NEAR_M, "FloatMaxValue": FAR_M}
        xmp = "".join(f"<apdi:{key}>{value}</apdi:{key}>" for key, value in metadata.items())
        image = Image.fromarray(levels)
        image.encoderinfo = {"xmp": xmp.encode(), "quality": 98, "exif": b""}
        return image

    gain = make_auxiliary_image(
        quantise_to_uint8(1 - nearness), "urn:com:apple:photo:2020:aux:hdrgainmap"
    )
    depth = make_auxiliary_image(
        quantise_to_uint8(nearness) if kind == "disparity" else _quantise_linear_depth(nearness),
        kind,
    )
    return encode_image_bytes(
        rgb_image,
        "MPO",
        save_all=True,
        append_images=[gain, depth],
        exif=make_orientation_exif(orientation),
    )


def encode_heic(rgb_image, nearness=None, orientation=1):
    """Encode a HEIC file. Depth is an auxiliary image like alpha, with a different type number."""
    pixels = rgb_image if nearness is None else np.dstack([rgb_image, quantise_to_uint8(nearness)])
    file = pillow_heif.from_pillow(Image.fromarray(pixels))
    buffer = io.BytesIO()
    file.save(buffer, quality=95, exif=make_orientation_exif(orientation).tobytes())
    return buffer.getvalue().replace(b"hevc:2015:auxid:1", b"hevc:2015:auxid:2")
