"""Textures and samplers on the device."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import wgpu

from matrixlog.gpu.commands import cause
from matrixlog.model.accesses import Triple
from matrixlog.model.gpu_errors import BindingError, LimitError
from matrixlog.support.nearest import no_such
from matrixlog.wgsl import types as t
from matrixlog.wgsl.layout.packing import Bytes
from matrixlog.wgsl.layout.texels import FORMATS, TexelFormat
from matrixlog.wgsl.shader import Variable

if TYPE_CHECKING:
    from matrixlog.gpu.driver import Device

_COPIED = wgpu.TextureUsage.COPY_SRC | wgpu.TextureUsage.COPY_DST
_ROW_ALIGNMENT = 256  # WebGPU's, for rows that are copied to a buffer.
_ACCESS = {"read": "read-only", "write": "write-only", "read_write": "read-write"}
_FILTERS = ("nearest", "linear")
_ADDRESS_MODES = ("clamp-to-edge", "repeat", "mirror-repeat")
_CHOICES = {
    **dict.fromkeys(("mag_filter", "min_filter", "mipmap_filter"), _FILTERS),
    **{f"address_mode_{axis}": _ADDRESS_MODES for axis in "uvw"},
}
"""The values of each option of a sampler, the default first."""
_SHORTHANDS = {
    "filter": ("mag_filter", "min_filter"),
    "address_mode": tuple(f"address_mode_{axis}" for axis in "uvw"),
}


class Texture:
    """A view of a wgpu texture, as a bind group takes it."""

    def __init__(self, view: Any) -> None:
        self.view = view
        self.raw = view.texture

    @property
    def format(self) -> TexelFormat:
        return FORMATS[self.raw.format]

    @property
    def size(self) -> Triple:
        """The width, the height, and the depth or the number of layers."""
        width, height, depth = self.raw.size
        return width, height, depth

    def read(self, device: "Device") -> Bytes:
        """The texels once all queued work is done, in the order (z, y, x, channel)."""
        width, height, depth = self.size
        row = width * self.format.nbytes
        stride = t.round_up(row, _ROW_ALIGNMENT)
        memory = device.pool.allocate(stride * height * depth)
        target = {"buffer": memory.buffer, "bytes_per_row": stride, "rows_per_image": height}
        device.commands.encoder().copy_texture_to_buffer({"texture": self.raw}, target, self.size)
        return np.ravel(device.read(memory.range).reshape(-1, stride)[:, :row])

    def snapshot(self, device: "Device") -> Callable[[], None]:
        """Copy every mip level, and return a function that copies them back."""
        raw = self.raw
        saved = device.raw.create_texture(
            size=self.size,
            dimension=raw.dimension,
            format=raw.format,
            mip_level_count=raw.mip_level_count,
            usage=_COPIED,
        )

        def copy(source: Any, target: Any) -> None:
            for level in range(raw.mip_level_count):
                width, height, depth = (max(1, length >> level) for length in self.size)
                device.commands.encoder().copy_texture_to_texture(
                    {"texture": source, "mip_level": level},
                    {"texture": target, "mip_level": level},
                    (width, height, depth if raw.dimension == "3d" else self.size[2]),
                )

        copy(raw, saved)
        return lambda: copy(saved, raw)


def upload(
    device: "Device", variable: Variable, data: Bytes, texel: TexelFormat, size: Triple
) -> Texture:
    """A new texture for `variable` that holds `data`. Raises LimitError past the adapter's."""
    kind = variable.type
    assert isinstance(kind, t.Texture)
    dimension = kind.dimension if kind.dimension in ("1d", "3d") else "2d"
    limits = [f"max-texture-dimension-{dimension}"] * 3
    if dimension == "2d":
        limits[2] = "max-texture-array-layers"
    for length, limit in zip(size, limits, strict=True):
        if length > device.limits[limit]:
            raise LimitError(
                f"`{variable.name}` has an axis of {length:,} texels, and the adapter's {limit} is "
                f"{device.limits[limit]:,}. Process the data in parts, or use a buffer."
            )
    usage = wgpu.TextureUsage["STORAGE_BINDING" if kind.format else "TEXTURE_BINDING"]
    try:
        raw = device.raw.create_texture(
            size=size, dimension=dimension, format=texel.name, usage=usage | _COPIED
        )
    except wgpu.GPUError as error:
        if "device is lost" in str(error):
            raise
        raise LimitError(
            f"The adapter cannot hold `{variable.name}` as {texel.name}: {cause(error)}"
        ) from None
    rows = {"bytes_per_row": size[0] * texel.nbytes, "rows_per_image": size[1]}
    device.raw.queue.write_texture({"texture": raw}, data, rows, size)
    return Texture(raw.create_view(dimension=kind.dimension))


class Sampler:
    """A wgpu sampler, and all the `options` that it was made from."""

    def __init__(self, raw: Any, options: Mapping[str, Any]) -> None:
        self.raw = raw
        self.options = options


def sampler(device: "Device", variable: Variable, value: object) -> Sampler:
    """The sampler that a dict describes. Raises BindingError for an unknown key or value."""
    if not isinstance(value, Mapping):
        raise BindingError(
            f"`{variable.name}` is a sampler and takes a dict, such as "
            f"{{'filter': 'linear', 'address_mode': 'repeat'}}, not a {type(value).__name__}."
        )
    options = {name: choices[0] for name, choices in _CHOICES.items()}
    for key in sorted(value, key=lambda key: key not in _SHORTHANDS):
        if key not in _CHOICES and key not in _SHORTHANDS:
            known = [*_SHORTHANDS, *_CHOICES]
            raise BindingError(f"The sampler `{variable.name}` has {no_such('option', key, known)}")
        for name in _SHORTHANDS.get(key, (key,)):
            if not isinstance(value[key], str) or value[key] not in _CHOICES[name]:
                raise BindingError(
                    f"`{key}` of the sampler `{variable.name}` is {value[key]!r}. "
                    f"Choose from {', '.join(map(repr, _CHOICES[name]))}."
                )
            options[name] = value[key]
    return _sampler(device, *options.items())


@lru_cache(maxsize=64)
def _sampler(device: "Device", *options: tuple[str, str]) -> Sampler:
    return Sampler(device.raw.create_sampler(**dict(options)), dict(options))


def handle_layout(variable: Variable, filtered: bool) -> dict[str, Any]:
    """The bind group layout entry of a texture or sampler. Raises BindingError for other kinds.

    `filtered` says whether the entry point has a sampler, without which a float32 texture needs no
    feature of the adapter.
    """
    kind = variable.type
    if isinstance(kind, t.Sampler) and kind.name == "sampler":
        return {"sampler": {"type": "filtering"}}
    if isinstance(kind, t.Texture) and kind.format in FORMATS and kind.access in _ACCESS:
        entry = {"access": _ACCESS[kind.access], "format": kind.format}
        return {"storage_texture": entry | {"view_dimension": kind.dimension}}
    if isinstance(kind, t.Texture) and kind.is_plain and not kind.format:
        floats = "float" if filtered else "unfilterable-float"
        sample_type = {"f32": floats, "u32": "uint", "i32": "sint"}[kind.scalar]
        return {"texture": {"sample_type": sample_type, "view_dimension": kind.dimension}}
    raise BindingError(
        f"`{variable.name}` at line {variable.line} is a {kind}, which a Kernel cannot bind. It "
        "takes buffers, plain samplers, and color textures with channels of 8, 16 or 32 bits."
    )
