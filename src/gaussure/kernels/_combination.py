"""Sums and products of kernels."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from gaussure._core.data import generator
from gaussure._core.errors import GaussureError, brief
from gaussure._core.parameters import Scales
from gaussure.kernels._base import Binding, Kernel


class Combination(Kernel):
    """Each part picks its own columns. If any part embeds, the embeddings are joined."""

    parts: tuple[Kernel, ...] = ()
    _widths: tuple[int, ...] = dataclasses.field(default=(), init=False, compare=False)
    _symbol: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None) -> None:
        super().__init_subclass__(tag)
        Kernel._combinations[cls._symbol] = cls

    @classmethod
    def of(cls, *kernels: Kernel) -> Self:
        if others := [k for k in kernels if not isinstance(k, Kernel)]:
            raise GaussureError(
                f"Only kernels combine by {cls._symbol}, not {brief(others[0])}; a number is "
                "written Constant(variance=...)."
            )
        return cls(tuple(p for k in kernels for p in (k.parts if isinstance(k, cls) else [k])))

    def __repr__(self) -> str:
        texts = (f"({part!r})" if isinstance(part, Sum) else repr(part) for part in self.parts)
        return f" {self._symbol} ".join(texts)

    def _combine(self, terms: Iterable[Tensor]) -> Tensor:
        return functools.reduce(operator.add if self._symbol == "+" else operator.mul, terms)

    def gram(self, a: Tensor, b: Tensor) -> Tensor:
        return self._combine(part.gram(part._pick(a), part._pick(b)) for part in self.parts)

    def diagonal(self, a: Tensor) -> Tensor:
        return self._combine(part.diagonal(part._pick(a)) for part in self.parts)

    def _grams(self, blocks: Tensor) -> Tensor:
        return self._combine(part._grams(part._pick(blocks)) for part in self.parts)

    def _rates(self, spread: Tensor) -> Tensor:
        """In each column, that of the part which varies fastest."""
        eye = torch.eye(len(spread), dtype=spread.dtype, device=spread.device)
        return torch.stack([p._pick(eye) @ p._rates(p._pick(spread)) for p in self.parts]).amax(0)

    def _started(self, scales: Scales) -> Self:
        parts = []
        for i, part in enumerate(self.parts):
            own = scales.of_columns(part._index)
            # Twins that started alike would never part, so each later one starts shorter.
            twins = sum((type(p), p._index) == (type(part), part._index) for p in self.parts[:i])
            length = own.length / 4 ** min(twins, 12)
            own = own._replace(length=length, variance=self._share(own.variance, i))
            parts.append(part._started(own))
        return self._with(parts=tuple(parts))

    def _share(self, variance: float, place: int) -> float:
        """The variance that the part at `place` should start from."""
        raise NotImplementedError

    @property
    def _has_spectrum(self) -> bool:
        return all(part._has_spectrum for part in self.parts)

    def _part_draws(self, counts: list[int], columns: int, seed: int) -> tuple[Any, ...]:
        """Each part's draws, with the matrix that spreads its columns over all."""
        eye = torch.eye(columns, dtype=torch.float64)
        spreads = (part._pick(eye).mT for part in self.parts)
        return tuple(
            (part._draws(count, len(spread), (31 * seed + i + 1) % 2**31), spread)
            for i, (part, count, spread) in enumerate(zip(self.parts, counts, spreads, strict=True))
        )

    def _part_spectra(self, draws: tuple[Any, ...]) -> tuple[list[Tensor], list[Tensor]]:
        spectra = [part._spectrum(own) for part, (own, _) in zip(self.parts, draws, strict=True)]
        frequencies = [w @ spread for (w, _), (_, spread) in zip(spectra, draws, strict=True)]
        return frequencies, [power for _, power in spectra]

    @property
    def _embeds(self) -> bool:
        return any(part._embeds for part in self.parts)

    def _embed(self, X: Tensor) -> Tensor:
        return torch.cat([part._embed(X) for part in self.parts], 1) if self._embeds else X

    @property
    def _head(self) -> Kernel:
        if not self._embeds:
            return self
        spans = itertools.pairwise([0, *itertools.accumulate(self._widths)])
        pairs = zip(self.parts, spans, strict=True)
        return self._with(parts=tuple(p._head._with(_index=tuple(range(*s))) for p, s in pairs))

    def _with_head(self, head: Kernel) -> Kernel:
        assert isinstance(head, Combination)
        if not self._embeds:
            return head
        pairs = zip(self.parts, head.parts, strict=True)
        return self._with(parts=tuple(p._with_head(h._with(_index=None)) for p, h in pairs))

    @property
    def _trains(self) -> bool:
        return any(part._trains for part in self.parts)

    def _networks(self) -> list[torch.nn.Module]:
        return [network for part in self.parts for network in part._networks()]

    @property
    def _joint(self) -> bool:
        return all(part._joint for part in self.parts)

    def _learned(self, width: int) -> list[bool]:
        if not self._embeds:
            return [False] * width
        return [f for p, w in zip(self.parts, self._widths, strict=True) for f in p._learned(w)]

    def _bound(self, binding: Binding) -> Self:
        parts = [
            p._bound(binding._replace(seed=binding.seed + i)) for i, p in enumerate(self.parts)
        ]
        widths = tuple(part._embed(binding.X[:2]).shape[1] for part in parts)
        return self._with(parts=tuple(parts), _widths=widths)


class Sum(Combination, tag="Sum"):
    _symbol = "+"

    def _share(self, variance: float, place: int) -> float:
        return variance / len(self.parts)

    def _draws(self, count: int, columns: int, seed: int) -> Any:
        n = len(self.parts)
        return self._part_draws([(count + i) // n for i in range(n)], columns, seed)

    def _spectrum(self, draws: Any) -> tuple[Tensor, Tensor]:
        frequencies, powers = self._part_spectra(draws)
        return torch.cat(frequencies), torch.cat(powers)


class Product(Combination, tag="Product"):
    _symbol = "*"

    def _share(self, variance: float, place: int) -> float:
        return 1.0 if place else variance

    def _draws(self, count: int, columns: int, seed: int) -> Any:
        """Frequencies of independent parts add, so their draws are paired and signed at random."""
        random, n = generator(seed), len(self.parts)
        orders = torch.stack([torch.randperm(count, generator=random) for _ in range(n)])
        signs = 2 * torch.randint(2, (n, count, 1), generator=random) - 1
        return self._part_draws([count] * n, columns, seed), orders, signs

    def _spectrum(self, draws: Any) -> tuple[Tensor, Tensor]:
        own, orders, signs = draws
        frequencies, powers = self._part_spectra(own)
        total = self._combine(power.sum() for power in powers)
        power = self._combine(p[order] for p, order in zip(powers, orders, strict=True))
        paired = torch.stack([w[order] for w, order in zip(frequencies, orders, strict=True)])
        return (paired * signs).sum(0), power * (total / power.sum())
