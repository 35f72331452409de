"""The same operations in PyTorch, for the benchmark: windows padded to one length, and a mask."""

import importlib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Tensor = Any
torch: Any = importlib.import_module("torch")
functional = torch.nn.functional


class Padded:
    """The tokens of each window in a row of `tokens`, filled up with token 0."""

    def __init__(self, coords: Tensor, window: int, shift: int) -> None:
        side, count = 2 * window - 1, len(coords)
        moved = coords[:, 1:] - shift
        cell = torch.cat([coords[:, :1], moved // window], dim=1).long()
        cell -= cell.amin(dim=0)
        span = cell.amax(dim=0) + 1
        key = ((cell[:, 0] * span[1] + cell[:, 1]) * span[2] + cell[:, 2]) * span[3] + cell[:, 3]
        key, order = key.sort()
        _, number, sizes = key.unique_consecutive(return_inverse=True, return_counts=True)
        # The fused kernel copies a mask whose rows are not aligned.
        shape = len(sizes), 8 * math.ceil(int(sizes.max()) / 8)
        everyone = torch.arange(count, device=coords.device)
        self._slot = torch.empty_like(order)
        self._slot[order] = number * shape[1] + everyone - (sizes.cumsum(0) - sizes)[number]

        def laid_out(values: Tensor, filler: int) -> Tensor:
            return values.new_full(shape, filler).put_(self._slot, values)

        place = moved % window
        code = (place[:, 0] * side + place[:, 1]) * side + place[:, 2]
        self._tokens = laid_out(everyone, 0)
        self._query_code = laid_out(code + side**3 // 2, side**3 // 2)
        self._key_code = laid_out(code, -(side**3))  # Padding looks past the table, at -inf.

    def pad(self, x: Tensor) -> Tensor:
        return x[self._tokens].transpose(1, 2)

    def unpad(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2).flatten(0, 1)[self._slot]

    def mask(self, bias: Tensor) -> Tensor:
        table = functional.pad(bias.T, (0, len(bias)), value=-math.inf)
        offsets = self._query_code[:, :, None] - self._key_code[:, None, :]
        return table.index_select(1, offsets.flatten()).unflatten(1, offsets.shape).transpose(0, 1)

    def operands(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        return self.pad(q), self.pad(k), self.pad(v), self.mask(bias)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        return self.unpad(functional.scaled_dot_product_attention(*self.operands(q, k, v, bias)))


def swin_block(windows: Padded, x: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
    def of(name: str) -> tuple[Tensor, Tensor]:
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    table = weights["attn.relative_position_bias_table"]
    qkv = functional.linear(functional.layer_norm(x, x.shape[1:], *of("norm1")), *of("attn.qkv"))
    q, k, v = qkv.view(len(x), 3, table.shape[1], -1).unbind(1)
    x = x + functional.linear(windows.attend(q, k, v, table).flatten(1), *of("attn.proj"))
    hidden = functional.linear(functional.layer_norm(x, x.shape[1:], *of("norm2")), *of("mlp.fc1"))
    return x + functional.linear(functional.gelu(hidden), *of("mlp.fc2"))


def uploaded(arrays: Iterable[Any]) -> list[Tensor]:
    return [torch.from_numpy(array).cuda() for array in arrays]


def metered(work: Callable[[], Tensor]) -> tuple[int, Tensor]:
    """The most bytes that `work` holds at once, and its result."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = work()
    return torch.cuda.max_memory_allocated() - before, result
