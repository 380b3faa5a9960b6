"""Front-to-back alpha compositing of 2D Gaussians, as in 3D Gaussian splatting.

The image is divided into tiles. Splats are sorted by depth and processed in batches, which bounds
memory. Each batch is listed by tile, and a tile that has become opaque receives no more splats.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from phasecast.errors import TooLargeError

MIN_ALPHA = 1 / 255  # A splat's footprint ends where its alpha falls below this.
MAX_OVERDRAW = 4096  # a multiple of the image's pixel count, or of 1080p's if that is larger

_MAX_ALPHA = 0.99
_MIN_TRANSMITTANCE = 1 / 255
_FILTER_VARIANCE_PX2 = 0.3  # the low-pass filter that splats are trained with
_MAX_VARIANCE_PX2 = 1e12
_MIN_EXPONENT = -40.0  # Lower exponents give denormal floats, which are slow.
_TILE_PX = 8
_BATCH_SPLATS = 2**17
_BATCH_PAIRS = 2**21  # A pair is one splat in one tile.
_BLOCK_PAIRS = 2**14
_LAYER_COUNT = 16  # splats per tile in one block, unless few tiles remain
_MIN_VECTORISED_TILES = 32


def rasterise_splats(
    positions: np.ndarray,
    covariances: np.ndarray,
    opacities: np.ndarray,
    colours: np.ndarray,
    shape: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the colours over black, (*shape, 3), and the opacity-weighted nearness, `shape`.

    All arrays are float32. `positions` is (3, splats): row, column and nearness. `covariances` is
    (3, splats) in square pixels: yy, yx and xx, with y downwards. `colours` is (1 or 3, splats).
    """
    canvas = _TileCanvas(shape)
    parameters, boxes = _compute_footprints(positions, covariances, opacities, canvas.grid_shape)
    # The last row is a transparent splat, which pads the tiles' lists to equal lengths.
    table = torch.zeros(len(opacities) + 1, 10)
    columns = np.stack([*parameters, *colours, *colours[:1].repeat(3 - len(colours), 0)])
    table[:-1, :9] = torch.from_numpy(columns).T
    table[:-1, 9] = torch.from_numpy(positions[2].clip(0, 1))
    table[-1, 5] = _MIN_EXPONENT
    budget = MAX_OVERDRAW * max(math.prod(shape), 1920 * 1080) // _TILE_PX**2
    for splats, offsets in _list_splats_by_tile(boxes, _sort_front_to_back(positions[2]), canvas):
        budget -= len(splats)
        if budget < 0:
            raise TooLargeError(
                f"The splats cover the image more than {MAX_OVERDRAW:,} times before it is "
                "opaque. Remove the large, nearly transparent ones."
            )
        canvas.composite_lists(table, splats, offsets)
    return canvas.to_images()


class _TileCanvas:
    """The accumulated colour and nearness, and the transmittance, of each tile's pixels."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._shape = shape
        self.grid_shape = (-(-shape[0] // _TILE_PX), -(-shape[1] // _TILE_PX))
        tile_count = math.prod(self.grid_shape)
        self.is_translucent = np.ones(tile_count, bool)
        self._sums = torch.zeros(tile_count, 4, _TILE_PX**2)
        self._transmittance = torch.ones(tile_count, _TILE_PX**2)
        self._origins = torch.ones(self.grid_shape).nonzero().T.float() * _TILE_PX
        y, x = torch.ones(_TILE_PX, _TILE_PX).nonzero().T.float()
        monomials = torch.stack([x**0, -2 * x, -2 * y, -x * x, -2 * x * y, -y * y])
        self._monomials = monomials / math.log(2)  # exp2 is faster than exp.

    def composite_lists(self, table: Tensor, splats: np.ndarray, offsets: np.ndarray) -> None:
        """Composite the rows `splats[offsets[n] : offsets[n + 1]]` of `table` behind tile n."""
        splats = np.append(splats, np.int32(len(table) - 1))
        tiles = np.flatnonzero(np.diff(offsets))
        layer = 0
        while len(tiles):
            starts = offsets[tiles] + layer
            stops = offsets[tiles + 1]
            layer_count = _LAYER_COUNT
            if len(tiles) < _MIN_VECTORISED_TILES:
                layer_count = min(_BLOCK_PAIRS // len(tiles), int((stops - starts).max()))
            block_size = _BLOCK_PAIRS // layer_count
            for first in range(0, len(tiles), block_size):
                block = slice(first, first + block_size)
                indices = starts[block] + np.arange(layer_count)[:, None]
                rows = torch.from_numpy(splats[np.where(indices < stops[block], indices, -1)])
                block_table = table.index_select(0, rows.flatten()).unflatten(0, rows.shape)
                self._composite_block(torch.from_numpy(tiles[block]), block_table)
            tiles = tiles[self.is_translucent[tiles] & (starts + layer_count < stops)]
            layer += layer_count

    def to_images(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the colours and the nearness, which is 0 where no splat is visible."""
        opacity = 1 - self._transmittance
        self._sums[:, 3].div_(opacity.clamp_min(MIN_ALPHA))
        tiles = self._sums.view(*self.grid_shape, 4, _TILE_PX, _TILE_PX)
        planes = tiles.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2).clamp_(0, 1)
        planes = planes[:, : self._shape[0], : self._shape[1]]
        return planes[:3].permute(1, 2, 0).numpy(), planes[3].contiguous().numpy()

    def _composite_block(self, tiles: Tensor, table: Tensor) -> None:
        """Composite `table`, (layers, tiles, 10) with the nearest layer first, behind `tiles`."""
        columns = table.flatten(0, 1).T.contiguous().unflatten(1, table.shape[:2])
        row, column, ux, uy, vy, log_opacity = columns[:6]
        top, left = self._origins[:, tiles]
        # Alpha is exp(log_opacity - u**2 - v**2), whose exponent is quadratic in a tile's x and y.
        u = ux * (left - column) + uy * (top - row)
        v = vy * (top - row)
        constant = log_opacity - u * u - v * v
        terms = [constant, u * ux, u * uy + v * vy, ux * ux, ux * uy, uy * uy + vy * vy]
        exponents = torch.stack(terms).flatten(1).T @ self._monomials
        layers = exponents.clamp_(_MIN_EXPONENT, 0).exp2_().unflatten(0, table.shape[:2])
        # Each layer's alpha is replaced by the transmittance behind it.
        front = transmittance = self._transmittance.index_select(0, tiles)
        if len(layers) > _LAYER_COUNT:
            transmittance = layers.neg_().add_(1).cumprod_(0).mul_(front)[-1]
        else:
            for alpha in layers:
                transmittance = torch.addcmul(
                    transmittance, transmittance, alpha, value=-1, out=alpha
                )
        # Summation by parts turns the sum of value * (front - behind) into one matrix product.
        steps = columns[6:].neg()
        steps[:, :-1] += columns[6:, 1:]
        sums = steps.permute(2, 0, 1).contiguous() @ layers.transpose(0, 1)
        self._sums.index_add_(0, tiles, sums.addcmul_(table[0, :, 6:, None], front[:, None]))
        self._transmittance.index_copy_(0, tiles, transmittance)
        self.is_translucent[tiles.numpy()] = (transmittance.amax(1) > _MIN_TRANSMITTANCE).numpy()


def _compute_footprints(
    positions: np.ndarray,
    covariances: np.ndarray,
    opacities: np.ndarray,
    grid_shape: tuple[int, int],
) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Return the first six columns of the splat table, and (splats, 4) bounding boxes in tiles.

    A box is top, bottom, left and right, with exclusive ends.
    """
    yy, xx = (
        variance.clip(0, _MAX_VARIANCE_PX2) + _FILTER_VARIANCE_PX2 for variance in covariances[::2]
    )
    max_yx = np.sqrt(yy * xx)
    yx = np.minimum(np.maximum(covariances[1], -max_yx), max_yx)
    # The Cholesky factor of the inverse covariance keeps long, thin splats accurate in float32.
    slope = yx / yy
    ux = np.sqrt(0.5 / np.maximum(xx - slope * yx, _FILTER_VARIANCE_PX2))
    log_opacity = np.log(opacities.clip(MIN_ALPHA, _MAX_ALPHA))
    squared_radius = np.maximum(2 * (log_opacity - math.log(MIN_ALPHA)), 0)
    boxes = np.empty((len(opacities), 4), np.int16)
    for axis, variance in enumerate((yy, xx)):
        radius_px = np.sqrt(squared_radius * variance)
        first = np.floor(np.ceil(positions[axis] - radius_px) / _TILE_PX)
        last = np.floor((positions[axis] + radius_px) / _TILE_PX)
        boxes[:, 2 * axis] = first.clip(0, grid_shape[axis])
        boxes[:, 2 * axis + 1] = (last + 1).clip(0, grid_shape[axis])
    boxes[opacities <= MIN_ALPHA] = 0
    return (positions[0], positions[1], ux, -slope * ux, np.sqrt(0.5 / yy), log_opacity), boxes


def _sort_front_to_back(nearness: np.ndarray) -> np.ndarray:
    """Return a stable descending order. Sorting packed keys is much faster than `argsort`."""
    bits = (-nearness).view(np.int32)
    keys = (bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64) << 32 | np.arange(len(bits))
    keys.sort()
    return keys.astype(np.int32)


def _list_splats_by_tile(
    boxes: np.ndarray, order: np.ndarray, canvas: _TileCanvas
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of `order` as splat indices grouped by translucent tile, and their offsets."""
    row_count, column_count = canvas.grid_shape
    stride = column_count + 1
    while len(order):
        splats = order[:_BATCH_SPLATS]
        top, bottom, left, right = np.ascontiguousarray(boxes.take(splats, 0).T, np.int32)
        summed_area = np.zeros((row_count + 1, stride), np.int32)
        summed_area[1:, 1:] = canvas.is_translucent.reshape(canvas.grid_shape).cumsum(0).cumsum(1)
        pair_counts = summed_area.take(bottom * stride + right)
        pair_counts -= summed_area.take(bottom * stride + left)
        pair_counts -= summed_area.take(top * stride + right)
        pair_counts += summed_area.take(top * stride + left)
        heights = (bottom - top) * (pair_counts > 0)
        splat_count = np.searchsorted(np.maximum(pair_counts, heights).cumsum(), _BATCH_PAIRS) + 1
        order = order[min(splat_count, len(splats)) :]
        heights = heights[:splat_count]
        # Each row of a box is a range in the list of translucent tiles.
        ranks = np.arange(len(heights)).repeat(heights)
        row_starts = _concatenate_ranges(top[:splat_count], heights) * column_count
        tile_offsets = np.append(0, canvas.is_translucent.cumsum())
        starts = tile_offsets.take(row_starts + left.take(ranks))
        widths = tile_offsets.take(row_starts + right.take(ranks)) - starts
        # A key holds a tile's index in that list, and then the splat's rank in depth.
        key_type = np.uint32 if tile_offsets[-1] * _BATCH_SPLATS < 2**32 else np.uint64
        first_keys = ((starts - widths.cumsum() + widths) * _BATCH_SPLATS + ranks).astype(key_type)
        keys = first_keys.repeat(widths)
        keys += np.arange(len(keys), dtype=key_type) * _BATCH_SPLATS
        keys.sort()
        offsets = keys.searchsorted((tile_offsets * _BATCH_SPLATS).astype(key_type))
        yield splats.take((keys & _BATCH_SPLATS - 1).astype(np.intp)), offsets


def _concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the integers of each range in turn."""
    return (starts - lengths.cumsum() + lengths).repeat(lengths) + np.arange(lengths.sum())
