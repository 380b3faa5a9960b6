"""Image files and ICC profiles, as other programs write them."""

import io
import itertools
import struct
import zlib

import imagecodecs
import numpy as np
import OpenEXR
import tifffile


def encode_tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def encode_exr_channels(channels, **header):
    planes = {name: np.ascontiguousarray(plane, "f4") for name, plane in channels.items()}
    OpenEXR.File(header, planes).write(file := io.BytesIO())
    return file.getvalue()


def encode_npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def insert_png_chunks(png, **chunks):
    """Insert `chunks`, by type, after the header of `png`."""
    bodies = [name.encode() + data for name, data in chunks.items()]
    inserted = [
        (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4) for body in bodies
    ]
    return png[:33] + b"".join(inserted) + png[33:]


def encode_fixed_point(*values):
    return struct.pack(f">{len(values)}i", *(round(value * 65536) for value in values))


def build_icc_profile(device_class, space, connection_space, **tags):
    """Assemble a version 2 profile (ICC.1:2001-04) from the bodies of its `tags`."""
    d50 = encode_fixed_point(0.9642, 1, 0.8249)
    tags["wtpt"] = b"XYZ \0\0\0\0" + d50
    offset = 132 + 12 * len(tags)
    table = len(tags).to_bytes(4)
    bodies = b""
    for name, body in tags.items():
        table += struct.pack(">4sII", name.encode(), offset + len(bodies), len(body))
        bodies += body + bytes(-len(body) % 4)
    header = struct.pack(
        ">I4xI4s4s4s12x4s28x12s48x",
        *(offset + len(bodies), 0x02100000, device_class, space, connection_space, b"acsp", d50),
    )
    return header + table + bodies


def encode_gamma_curve(gamma):
    return b"curv" + struct.pack(">4xIH", 1, round(gamma * 256))


def build_grey_profile(gamma):
    return build_icc_profile(b"mntr", b"GRAY", b"XYZ ", kTRC=encode_gamma_curve(gamma))


def build_adobe_rgb_profile():
    colorants = {
        "r": (0.60974, 0.31111, 0.01947),
        "g": (0.20528, 0.62567, 0.06087),
        "b": (0.14919, 0.06322, 0.74457),
    }
    tags = {
        f"{name}XYZ": b"XYZ \0\0\0\0" + encode_fixed_point(*xyz) for name, xyz in colorants.items()
    }
    tags |= {f"{name}TRC": encode_gamma_curve(563 / 256) for name in colorants}
    return build_icc_profile(b"mntr", b"RGB ", b"XYZ ", **tags)


def build_neutral_ink_profile():
    """Return a CMYK profile in which cyan alone prints a grey of L* 60, and other inks black."""
    ramp = bytes(range(256))
    lightness = {(0, 0, 0, 0): 255, (1, 0, 0, 0): 153}
    corners = itertools.product((0, 1), repeat=4)
    grid = b"".join(bytes([lightness.get(inks, 0), 128, 128]) for inks in corners)
    header = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + encode_fixed_point(*np.eye(3).flat)
    table = header + ramp * 4 + grid + ramp * 3
    return build_icc_profile(b"prtr", b"CMYK", b"Lab ", A2B0=table, A2B1=table)


def encode_tagged_images():
    """Return one small file for each decoder and each kind of colour or axis metadata."""
    colours = np.arange(8 * 8 * 3, dtype="u2").reshape(8, 8, 3) * 300
    hyperstack = colours.reshape(3, 2, 4, 8)
    png = imagecodecs.png_encode(colours)
    axes = {"axes": "ZCYX"}
    return [
        insert_png_chunks(png, cICP=bytes([9, 16, 0, 1])),
        insert_png_chunks(png, gAMA=(100_000).to_bytes(4)),
        imagecodecs.avif_encode(colours >> 6, speed=10, bitspersample=10, primaries=12),
        imagecodecs.rgbe_encode(colours.astype("f4")),
        encode_tiff(colours, iccprofile=build_adobe_rgb_profile(), compression="zstd"),
        encode_tiff(colours.astype("u1"), compression="jpeg"),
        encode_tiff(colours[..., 0] >> 4, bitspersample=12),
        encode_tiff(hyperstack, imagej=True, metadata=axes | {"min": 0, "max": 4095}),
        encode_tiff(hyperstack, ome=True, metadata=axes | {"UUID": "0"}, compression="lzw"),
        encode_exr_channels({"Y": colours[..., 0] / 65535, "depth.T": colours[..., 1]}),
    ]
