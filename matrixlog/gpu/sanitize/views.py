"""The texture views of a plain wgpu program. wgpu-py does not keep what a view shows."""

from collections.abc import Hashable
from typing import Any

from matrixlog.analysis.accesses.texels import TextureShape
from matrixlog.gpu.textures import Texture


class View(Texture):
    """`view`, with the arguments of the `create_view` that made it."""

    def __init__(
        self,
        view: Any,
        *,
        dimension: str | None = None,
        base_mip_level: int = 0,
        mip_level_count: int | None = None,
        base_array_layer: int = 0,
        array_layer_count: int | None = None,
        **_: Any,
    ) -> None:
        super().__init__(view)
        dimension = dimension or self.raw.dimension
        width, height, depth = (max(1, length >> base_mip_level) for length in self.size)
        if dimension.endswith("array"):
            depth = array_layer_count or self.size[2] - base_array_layer
        elif dimension != "3d":
            depth = 6 if dimension == "cube" else self.raw.sample_count
        levels = mip_level_count or self.raw.mip_level_count - base_mip_level
        # Races and bounds concern whole texels, so one channel stands for all.
        self.shape = TextureShape(dimension, (width, height, depth), 1, levels)
        first_byte = 4 * width * height * base_array_layer
        self.place: tuple[Hashable, int] = (self.raw, base_mip_level), first_byte
        """As `Bound.place`. Views that can be written show a single mip level."""
