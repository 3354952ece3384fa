"""Images as bytes, and the named regions of a frame that a mask keeps or drops."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces

from causal_rl.imitation.columns import Origin

MOST_BYTES = 2**31
"""The limit on all the frames together."""
CELL_COUNTS = range(7, 13)
UNEVEN_CELLS = 8

Regions = tuple[int, int] | Mapping[str, Any]
"""The rows and columns of a grid, or named areas, each an index into a frame or a boolean mask."""


def is_image_space(space: spaces.Space) -> bool:
    """Whether ``space`` is a `Box` of two or three dimensions."""
    return isinstance(space, spaces.Box) and len(space.shape) in (2, 3)


def holds_frames(data: Any) -> bool:
    """Whether the rows of ``data`` have two dimensions or more. A tuple of vectors is not a frame."""
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        return False
    try:
        first = next(iter(data)) if len(data) else ()
        return not isinstance(first, tuple) and np.ndim(first) >= 2
    except (TypeError, ValueError):
        return False


def frame_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """``shape`` as [height, width, channels]. A frame of two dimensions has one channel."""
    return (*shape, 1) if len(shape) == 2 else tuple(shape)


def require_size(rows: int, shape: Sequence[int], origin: Origin) -> None:
    """Refuse frames that would take more than `MOST_BYTES`."""
    if rows * (size := math.prod(shape)) > MOST_BYTES:
        raise origin.error(
            f"{rows:,} frames of the shape {tuple(shape)} take {rows * size / 2**30:,.2f} GiB, and the limit is "
            f"{MOST_BYTES / 2**30:g} GiB. Keep at most {MOST_BYTES // size:,} of them, or make the frames smaller."
        )


def frames_of(data: Any, origin: Origin) -> np.ndarray:
    """A copy of the frames: uint8, [rows, height, width, channels]. They are converted one by one, to spare memory."""
    first = np.asarray(next(iter(data)))
    _require_layout(first, origin)
    require_size(len(data), first.shape, origin)
    frames = np.empty((len(data), *first.shape), np.uint8)
    for row, frame in enumerate(data):
        frames[row] = frame_bytes(frame, first.shape, origin, row)
    return frames.reshape(len(data), *frame_shape(first.shape))


def frame_bytes(frame: Any, shape: tuple[int, ...], origin: Origin, row: int | None) -> np.ndarray:
    """A uint8 copy of one frame, which must have ``shape`` and hold whole numbers from 0 to 255."""
    try:
        array = np.asarray(frame)
    except ValueError:
        raise origin.error(f"the frame is ragged. Give every frame the shape {shape}.", row) from None
    if array.shape != shape:
        raise origin.error(f"the frame has the shape {array.shape}, not {shape}. Give every frame the same shape.", row)
    if array.dtype.kind not in "biuf":
        raise origin.error(f"the frame holds values of type {array.dtype}. Give images as bytes (uint8).", row)
    if array.dtype not in (np.uint8, np.bool_):
        if len(faults := array[(array < 0) | (array > 255) | (array != array.round())]):
            if not np.isfinite(faults[0]):
                advice = "Fill it in, or remove the row"
            elif array.min() >= 0 and array.max() <= 1:
                advice = "For values from 0 to 1, pass (255 * frames).round().astype(np.uint8)"
            else:
                advice = "Give the frames as they were before any normalisation, or scale and round them"
            raise origin.error(f"the frame holds {faults[0]:g}, and images are whole numbers, 0..255. {advice}.", row)
    return array.astype(np.uint8)


def region_map(shape: Sequence[int], regions: Regions | None, origin: Origin) -> tuple[tuple[str, ...], np.ndarray]:
    """The regions' names, and each byte's index among them. Grid cells come row by row, and then any named areas."""
    height, width, channels = shape
    if regions is None or isinstance(regions, Mapping):
        rows, columns = _cell_count(height), _cell_count(width)
    else:
        rows, columns = _grid(regions, height, width, origin)
    cells = (np.arange(height) * rows // height)[:, None] * columns + np.arange(width) * columns // width
    index = np.repeat(cells[:, :, None], channels, axis=2)
    names = [f"r{row}c{column}" for row in range(rows) for column in range(columns)]
    for name, area in regions.items() if isinstance(regions, Mapping) else ():
        if not isinstance(name, str) or not name or name in names:
            raise origin.error(f"an area is called {name!r}. Name it with a string that is not a grid cell's name.")
        inside = _area(name, area, index.shape, origin)
        if (other := index[inside].max()) >= rows * columns:
            raise origin.error(f"the areas `{names[other]}` and `{name}` overlap. Give each byte to only one.")
        index[inside] = len(names)
        names.append(name)
    used, index = np.unique(index, return_inverse=True)
    return tuple(names[place] for place in used), index.reshape(shape)


def _require_layout(frame: np.ndarray, origin: Origin) -> None:
    """Refuse a frame that is not [height, width, channels], or [height, width] in bytes."""
    start = f"each row has the shape {frame.shape}, and images are [height, width, channels]"
    if not frame.size:
        raise origin.error(f"{start}, with at least one of each. Check how the frames were cropped.")
    if frame.ndim > 3:
        raise origin.error(f"{start}. Join stacked frames along their channels, and episodes along the rows.")
    if frame.ndim == 2 and frame.dtype not in (np.uint8, np.bool_):
        raise origin.error(
            f"each row is {frame.dtype} of the shape {frame.shape}, and images without channels must be uint8 or bool. "
            "Convert grey frames to bytes, 0..255, or flatten each row if it is a table of features."
        )
    if frame.ndim == 3 and _is_channels_first(*frame.shape):
        raise origin.error(f"{start}. These seem to have their channels first. Pass np.moveaxis(frames, -3, -1).")


def _is_channels_first(first: int, second: int, third: int) -> bool:
    """The first side is the shortest, and it is like a count of colours, or the other two are like a picture."""
    return max(first, 4) < min(second, third) and (first <= 4 or second == third or third > 32)


def _cell_count(side: int) -> int:
    """How many cells the default grid has along ``side`` pixels."""
    if side <= CELL_COUNTS[-1]:
        return side
    return next((count for count in CELL_COUNTS if side % count == 0), UNEVEN_CELLS)


def _grid(counts: Any, height: int, width: int, origin: Origin) -> tuple[int, int]:
    """The rows and columns that were asked for, checked."""
    if not (isinstance(counts, tuple | list) and len(counts) == 2 and all(isinstance(n, Integral) for n in counts)):
        raise origin.error(
            f"`regions` is {counts!r:.60}. Give a grid's rows and columns, such as (8, 8), or named areas, such as "
            '{"dashboard": np.s_[:8, :]}.'
        )
    rows, columns = map(int, counts)
    if not (1 <= rows <= height and 1 <= columns <= width):
        raise origin.error(
            f"a grid of {rows} x {columns} regions does not fit the frame. "
            f"Choose 1 to {height} rows and 1 to {width} columns."
        )
    return rows, columns


def _area(name: str, area: Any, shape: tuple[int, ...], origin: Origin) -> np.ndarray:
    """The bytes that an index or a boolean mask picks out."""
    inside = np.zeros(shape, bool)
    try:
        if area is None or (not isinstance(area, tuple) and np.ndim(area) > 1 and np.asarray(area).dtype != bool):
            raise TypeError("it is neither an index nor boolean")
        inside[area] = True
    except (IndexError, TypeError, ValueError) as error:
        raise origin.error(
            f"the area `{name}` does not fit a frame of the shape {shape}: {error}. "
            "Give an index such as np.s_[:8, :], or a boolean mask with the frame's height and width."
        ) from None
    if not inside.any():
        raise origin.error(f"the area `{name}` has nothing of a frame of the shape {shape}. Correct it, or remove it.")
    return inside
