"""Reads GeoLifeCLEF's patches, or cuts new ones from any rasters."""

import io
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
from imagecodecs import tiff_decode
from numpy.typing import NDArray
from PIL import Image
from pyproj import Geod
from rasterio.windows import Window
from upath import UPath

from divshift.config import LayerConfig, Patches, PatchRaster
from divshift.errors import InputError, first_line
from divshift.io import files
from divshift.photos import images
from divshift.photos.patch_format import encode_patch
from divshift.udfs.layers.cover import Floats
from divshift.udfs.layers.rasters import Raster, describe_rasters, open_raster

MOST_CELLS_A_PATCH = 1 << 26
# The points at which a patch's plane is pinned to a raster: its centre, and a step to the east and to the south.
STEP_M = 10
EAST = 90  # Bearings, in degrees.
SOUTH = 180
MAX_FOLDERS_DEEP = 4
AFFINE = Image.Transform.AFFINE

Arrays = dict[str, NDArray[Any]]


def describe_sources(patches: Patches) -> dict[str, list[Raster]]:
    if bool(patches.folder) == bool(patches.rasters):
        raise InputError("Set either patches.folder to GeoLifeCLEF's patches, or patches.rasters to what to cut.")
    if patches.folder and not files.locate(patches.folder).is_dir():
        raise InputError(f"{patches.folder}: there is no such folder. Check patches.folder.")
    return {
        name: describe_rasters(
            files.locate(raster.path),
            LayerConfig(path=raster.path, band=max(raster.bands), crs=raster.crs, nodata=raster.nodata),
            f"patches.rasters.{name}",
        )
        for name, raster in patches.rasters.items()
    }


def source_files(patches: Patches, sources: dict[str, list[Raster]]) -> dict[str, list[UPath]]:
    if patches.folder:
        return {"folder": [files.locate(patches.folder)]}
    return {name: [path for part in parts for path in part.files()] for name, parts in sources.items()}


def attach_patches(
    patches: Patches, sources: dict[str, list[Raster]], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Add `image`, which is empty where there is no patch."""
    roots = _roots(files.locate(patches.folder)) if patches.folder else {}
    with ExitStack() as stack:
        opened = {
            part: stack.enter_context(open_raster(part.path, part.name)) for parts in sources.values() for part in parts
        }
        for batch in batches:
            found: Iterable[Arrays | None]
            if patches.folder:
                found = (_read(roots, name, patches.size) for name in batch["observation_uuid"].to_pylist())
            else:
                longitudes = batch["longitude"].to_numpy()
                latitudes = batch["latitude"].to_numpy()
                found = _cut_all(patches, sources, opened, longitudes, latitudes)
            encoded = pa.array([encode_patch(arrays) if arrays else b"" for arrays in found], pa.binary())
            kept = ["batch", "group", "photo_id"]
            yield pa.RecordBatch.from_arrays([*(batch[name] for name in kept), encoded], [*kept, "image"])


def _roots(folder: UPath, depth: int = 0) -> dict[str, list[UPath]]:
    """Find the folders named by an id's last two digits, however the challenge's archives were unpacked."""
    found: dict[str, list[UPath]] = {}
    for inner in sorted((each for each in folder.iterdir() if each.is_dir()), key=str):
        name = inner.name.lower()
        may_hold_patches = depth > 0 or name.startswith("patches") or name in ("fr", "us")
        if inner.name.isdecimal() and len(inner.name) <= 2:
            found.setdefault(inner.name, []).append(inner)
        elif depth < MAX_FOLDERS_DEEP and may_hold_patches:
            for digits, folders in _roots(inner, depth + 1).items():
                found.setdefault(digits, []).extend(folders)
    return found


def _read(roots: dict[str, list[UPath]], name: str, size: int) -> Arrays | None:
    """Read one of the challenge's patches. An id that ends in ABCD is in the folder CD/AB."""
    if not name.isdecimal():
        return None
    folders = (root / digits[-4:-2] for digits in {name, name.zfill(4)} for root in roots.get(digits[-2:], ()))
    for folder in folders:
        try:
            if (folder / f"{name}.npy").exists():
                stack = np.load(io.BytesIO((folder / f"{name}.npy").read_bytes()))
                altitude = np.load(io.BytesIO((folder / f"{name}_alti.npy").read_bytes()))
                arrays = {
                    "rgb": stack[..., :3],
                    "near_ir": stack[..., 3],
                    "landcover": stack[..., 4],
                    "altitude": altitude,
                }
            elif (folder / f"{name}_rgb.jpg").exists():
                arrays = {
                    kind: np.array(images.open_image((folder / f"{name}_{kind}.jpg").read_bytes()))
                    for kind in ("rgb", "near_ir")
                }
                # Pillow swaps the bytes of these files' altitudes.
                arrays |= {
                    kind: tiff_decode((folder / f"{name}_{kind}.tif").read_bytes())
                    for kind in ("landcover", "altitude")
                }
            else:
                continue
            return {
                kind: array.reshape(size, size, 3 if kind == "rgb" else 1).transpose(2, 0, 1)
                for kind, array in arrays.items()
            }
        except (OSError, ValueError, IndexError, RuntimeError, EOFError) as error:
            raise InputError(
                f"{folder / name}: not a whole patch of {size} pixels ({first_line(error)}). Download it again."
            ) from None
    return None


def _cut_all(
    patches: Patches, sources: dict[str, list[Raster]], opened: dict[Raster, Any], longitudes: Floats, latitudes: Floats
) -> Iterator[Arrays | None]:
    centres = longitudes, latitudes
    to_the_east = _stepped(longitudes, latitudes, EAST)
    to_the_south = _stepped(longitudes, latitudes, SOUTH)
    pins = {
        part: np.array([part.grid.position(*pin) for pin in (centres, to_the_east, to_the_south)]) for part in opened
    }
    for point in range(len(longitudes)):
        arrays = {}
        for name, parts in sources.items():
            wanted = patches.rasters[name]
            patch = np.full((len(wanted.bands), patches.size, patches.size), np.nan, np.float32)
            for part in parts:
                if np.isnan(patch).any():
                    cut = _cut(opened[part], part, pins[part][..., point], wanted, patches)
                    patch = np.where(np.isnan(patch), cut, patch)
            arrays[name] = patch
        is_empty = all(np.isnan(patch).all() for patch in arrays.values())
        yield None if is_empty else {name: _narrowed(patch, opened[sources[name][0]]) for name, patch in arrays.items()}


def _stepped(longitudes: Floats, latitudes: Floats, bearing: float) -> tuple[Floats, Floats]:
    """Return the places that lie `STEP_M` away along a geodesic."""
    bearings = np.full(len(longitudes), bearing)
    metres = np.full(len(longitudes), STEP_M)
    return Geod(ellps="WGS84").fwd(longitudes, latitudes, bearings, metres)[:2]


def _cut(dataset: Any, raster: Raster, pins: Floats, wanted: PatchRaster, patches: Patches) -> Any:
    """Resample a raster so that north is up, and a pixel is `patches.metres` on the ground.

    Classes take the nearest cell, and amounts are interpolated bilinearly.
    """
    centre = pins[0]
    # This matrix turns pixels east and south into the raster's columns and rows.
    axes = (pins[1:] - centre).T * patches.metres / STEP_M
    corner = centre - axes.sum(axis=1) * patches.size / 2
    reach = np.abs(axes).sum(axis=1) * patches.size / 2 + 1
    low = np.maximum(np.floor(centre - reach), 0)
    high = np.minimum(np.ceil(centre + reach), (dataset.width, dataset.height))
    if not (high > low).all():
        return np.nan
    if np.prod(high - low) > MOST_CELLS_A_PATCH:
        raise InputError(f"{raster.path}: a patch would span over {MOST_CELLS_A_PATCH:,} cells. Lower patches.metres.")
    cells = dataset.read(wanted.bands, window=Window(*low, *(high - low)), masked=True)
    decoded = raster.decode(cells.data, np.ma.getmaskarray(cells))
    bands = np.ma.filled(decoded.astype(np.float32), np.nan)
    onto = (*axes[0], corner[0] - low[0], *axes[1], corner[1] - low[1])
    blend = Image.Resampling.NEAREST if wanted.classes else Image.Resampling.BILINEAR
    moved = (
        Image.fromarray(band).transform((patches.size,) * 2, AFFINE, onto, blend, fillcolor=np.nan) for band in bands
    )
    return np.stack(list(map(np.asarray, moved)))


def _narrowed(patch: NDArray[np.float32], dataset: Any) -> NDArray[Any]:
    is_bytes = dataset.dtypes[0] == "uint8" and (dataset.scales[0], dataset.offsets[0]) == (1, 0)
    return patch.round().astype(np.uint8) if is_bytes and 0 <= patch.min() <= patch.max() <= 255 else patch
