"""Texture mapping of a rasterised mesh."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from phasecast.errors import ImageError

type WrapMode = Literal["repeat", "clamp", "mirror"]


@dataclass(frozen=True, eq=False)
class Texture:
    """An image and how it is sampled."""

    pixels: np.ndarray  # sRGB, (height, width, 1 or 3), uint8 or uint16
    wrap_modes: tuple[WrapMode, WrapMode] = ("repeat", "repeat")  # for u and v
    is_interpolated: bool = True
    transform: np.ndarray = field(default_factory=lambda: np.eye(2, 3))  # affine, of u and v

    def __post_init__(self) -> None:
        if self.transform.shape != (2, 3) or not (abs(self.transform) < 1e30).all():
            raise ImageError("A texture's scale, rotation and offset must be finite.")

    def sample_colours(
        self, uv: np.ndarray, texels_per_px: np.ndarray, mipmaps: list[np.ndarray]
    ) -> np.ndarray:
        """Return (count, 1 or 3) sRGB from 0 to 1 at `uv`, each from the nearest mipmap level.

        `mipmaps` starts with `pixels`, and is extended by the levels that are needed.
        """
        import cv2
        from scipy.ndimage import map_coordinates

        u, v = map(_wrap_coordinates, uv.T, self.wrap_modes, strict=True)
        max_level = max(self.pixels.shape[:2]).bit_length() - 1
        levels = np.log2(texels_per_px.clip(1, 2**max_level)).round().astype(int)
        colours = np.empty((len(uv), self.pixels.shape[2]), np.float32)
        for level in range(levels.max() + 1):
            if level == len(mipmaps):
                size = [max(side // 2, 1) for side in mipmaps[-1].shape[1::-1]]
                mipmaps.append(
                    np.atleast_3d(cv2.resize(mipmaps[-1], size, interpolation=cv2.INTER_AREA))
                )
            image = mipmaps[level]
            indices = np.flatnonzero(levels == level)
            texels = np.stack([v[indices] * image.shape[0], u[indices] * image.shape[1]]) - 0.5
            for channel, plane in enumerate(np.moveaxis(image, 2, 0)):
                colours[indices, channel] = map_coordinates(
                    plane, texels, np.float32, order=int(self.is_interpolated), mode="nearest"
                )
        return colours / np.iinfo(self.pixels.dtype).max


@dataclass(frozen=True, eq=False)
class TextureMap:
    """The textures of a mesh's faces."""

    textures: tuple[Texture, ...]
    texture_indices: np.ndarray  # (faces,), or -1 for a face without a texture
    uv: np.ndarray  # (faces, 3, 2): right and down from the image's top left corner, 0 to 1

    def sample_colours(self, corners: np.ndarray, face_indices: np.ndarray) -> np.ndarray:
        """Return (height, width, 3) sRGB from 0 to 1, which is 1 where there is no texture.

        `corners` is (faces, 3, 2) rows and columns. `face_indices` has each pixel's face, or -1.
        """
        colours = np.ones((*face_indices.shape, 3), np.float32)
        pixel_textures = np.append(self.texture_indices, -1)[face_indices].ravel()
        order = pixel_textures.argsort(stable=True)
        starts = np.searchsorted(pixel_textures[order], np.arange(len(self.textures)))
        mipmaps = {id(texture.pixels): [texture.pixels] for texture in self.textures}
        for texture, pixels in zip(self.textures, np.split(order, starts)[1:], strict=True):
            if not len(pixels):
                continue
            faces, inverse = np.unique(face_indices.ravel()[pixels], return_inverse=True)
            face_uv = self.uv[faces] @ texture.transform[:, :2].T + texture.transform[:, 2]
            gradients = _compute_gradients(corners[faces], face_uv)
            texels_per_px = np.linalg.norm(gradients * texture.pixels.shape[1::-1], axis=2).max(1)
            origins = face_uv[:, 0] - np.einsum("fp,fpt->ft", corners[faces, 0], gradients)
            rows, columns = np.divmod(pixels[:, None], face_indices.shape[1])
            uv = origins[inverse] + rows * gradients[inverse, 0] + columns * gradients[inverse, 1]
            colours.reshape(-1, 3)[pixels] = texture.sample_colours(
                uv, texels_per_px[inverse], mipmaps[id(texture.pixels)]
            )
        return colours


def _compute_gradients(corners: np.ndarray, uv: np.ndarray) -> np.ndarray:
    """Return (faces, 2, 2): the change of u and v for one row, and for one column."""
    edges = corners[:, 1:] - corners[:, :1]
    is_degenerate = abs(np.linalg.det(edges)) < 1e-9
    edges[is_degenerate] = np.eye(2)
    return np.linalg.solve(edges, uv[:, 1:] - uv[:, :1])


def _wrap_coordinates(coordinates: np.ndarray, mode: WrapMode) -> np.ndarray:
    """Map texture coordinates to the range 0 to 1."""
    if mode == "mirror":
        return 1 - abs(coordinates % 2 - 1)
    if mode == "repeat":  # The tolerance keeps the image's edge from wrapping by rounding error.
        coordinates = np.where(abs(coordinates - 0.5) > 0.5 + 1e-6, coordinates % 1, coordinates)
    return coordinates.clip(0, 1)
