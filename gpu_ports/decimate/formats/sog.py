"""PlayCanvas's SOG, versions 1 to 3: `meta.json` and lossless WebP images with a pixel a splat."""

import io
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_ports.common.errors import InputError, require
from gpu_ports.decimate.formats.decoded import (
    ANTIALIASED_COMMENT,
    FLAT_COMMENT,
    Array,
    Decoded,
    from_smallest_three,
    splat_table,
)
from matrixlog import MatrixlogError

META = "meta.json"
_PALETTE_ROW = 64  # Sets of harmonics in a row of their palette's image.
_COEFFICIENTS = (3, 8, 15, 24)  # Of one channel, for degrees 1 to 4.
_FIRST_TAG = 252  # A rotation's alpha is this plus the position of its largest component.
_OPAQUE_BYTE = 204  # Version 3 stores the root of the opacity, and this for 1.
_MODEL_COMMENTS = {"2dgs": (FLAT_COMMENT,), "antialiased": (ANTIALIASED_COMMENT,)}


def decode_sog(read: Callable[[str], bytes], name: str, meta_name: str = META) -> Decoded:
    """`read` gives the contents of each file of the scene, by its name."""
    try:
        return _Scene(json.loads(read(meta_name)), read, name).decoded()
    except MatrixlogError:
        raise
    except KeyError as error:
        raise InputError(f"{name} is no SOG scene: its {meta_name} lacks {error}") from None
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{name} has a damaged {meta_name}: {error}") from None


class _Scene:
    def __init__(self, meta: Any, read: Callable[[str], bytes], name: str) -> None:
        self._meta, self._read, self._name = meta, read, name
        if "lodLevels" in meta:
            raise InputError(
                f"{name} lists the parts of a streamed SOG scene. Give the {META} of one part"
            )
        self._version = meta.get("version", 1)
        if self._version not in (1, 2, 3):
            raise InputError(f"{name} is SOG version {self._version}, and this reads 1 to 3")
        self._count = int(meta["means"]["shape"][0] if self._version == 1 else meta["count"])

    def decoded(self) -> Decoded:
        meta, model = self._meta, self._meta.get("model")
        colours = self._pixels("sh0")
        rows = splat_table(
            self._centres(),
            self._values("scales", self._pixels("scales")[:, :3])[:, : 2 if model == "2dgs" else 3],
            self._rotations(),
            self._opacities(colours),
            self._values("sh0", colours)[:, :3],
            self._harmonics() if meta.get("shN") else None,
        )
        extra = [field["name"] for each in meta.get("blind", ()) for field in each["fields"]]
        return Decoded(rows, _MODEL_COMMENTS.get(model, ()), tuple(extra))

    def _image(self, attribute: str, which: int) -> Array:
        """RGBA bytes, of shape (height, width, 4)."""
        pillow = require("PIL.Image", extra="splats")
        file = self._meta[attribute]["files"][which]
        data = io.BytesIO(self._read(file))
        try:
            with pillow.open(data, formats=("WEBP", "PNG")) as image:
                return np.asarray(image.convert("RGBA"))
        except (OSError, ValueError, pillow.DecompressionBombError):
            raise InputError(f"{file} of {self._name} is damaged, or is no WebP image") from None

    def _pixels(self, attribute: str, which: int = 0) -> Array:
        """The RGBA bytes of each splat."""
        pixels = self._image(attribute, which).reshape(-1, 4)
        if not 0 <= self._count <= len(pixels):
            raise InputError(
                f"{self._name} declares {self._count:,} splats, but its image of `{attribute}` "
                f"has {len(pixels):,} pixels"
            )
        return pixels[: self._count]

    def _values(self, attribute: str, codes: Array) -> Array:
        """What bytes stand for: entries of a codebook, or in version 1 steps between two bounds."""
        entry = self._meta[attribute]
        if self._version > 1:
            return np.asarray(np.array(entry["codebook"], np.float32)[codes])
        return _between(entry, codes / np.float32(255))

    def _centres(self) -> Array:
        low, high = (self._pixels("means", which)[:, :3].astype(np.int32) for which in (0, 1))
        logarithms = _between(self._meta["means"], (high << 8 | low) / 65535)
        return np.asarray(np.sign(logarithms) * np.expm1(np.abs(logarithms)))

    def _rotations(self) -> Array:
        pixels = self._pixels("quats")
        if self._version == 3:
            # The exponential map: along the axis, and of length 1 for half a turn.
            vectors = (pixels[:, :3] - np.float32(128)) / 127
            half = np.linalg.norm(vectors, axis=1, keepdims=True) / 2
            return np.hstack([np.cos(np.pi * half), np.pi / 2 * np.sinc(half) * vectors])
        tagged = pixels[:, 3] >= _FIRST_TAG  # Viewers leave a splat without a tag unturned.
        smaller = (pixels[:, :3] / 127.5 - 1) / math.sqrt(2) * tagged[:, None]
        return from_smallest_three(smaller, (pixels[:, 3].astype(int) - _FIRST_TAG) * tagged)

    def _opacities(self, colours: Array) -> Array:
        if self._version == 1:
            return np.asarray(1 / (1 + np.exp(-self._values("sh0", colours)[:, 3])))
        alphas = colours[:, 3]
        return np.asarray(alphas / 255 if self._version == 2 else (alphas / _OPAQUE_BYTE) ** 2)

    def _harmonics(self) -> Array:
        """Each splat has a label, which picks its coefficients from a palette."""
        image = self._image("shN", 0)
        coefficients, rest = divmod(image.shape[1], _PALETTE_ROW)
        if rest or coefficients not in _COEFFICIENTS:
            raise InputError(
                f"{self._name} is damaged: its palette of harmonics is {image.shape[1]} pixels wide"
            )
        palette = self._values("shN", image[..., :3].reshape(-1, coefficients, 3).swapaxes(1, 2))
        label_bytes = 3 if self._version == 3 else 2
        labels = self._pixels("shN", 1)[:, :label_bytes] @ 256 ** np.arange(label_bytes)
        if labels.max(initial=0) >= len(palette):
            raise InputError(f"{self._name} is damaged: a label lies beyond its palette")
        return np.asarray(palette[labels])


def _between(bounds: Any, fractions: Array) -> Array:
    low, high = np.array(bounds["mins"], float), np.array(bounds["maxs"], float)
    return np.asarray(low + (high - low) * fractions)
