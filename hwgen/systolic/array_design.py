"""What a bare array and a GEMM engine share besides options: names, operands and products."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from hwgen.interface import Arrays
from hwgen.numerics import IntFormat
from hwgen.systolic import golden, samples, sparsity
from hwgen.systolic.options import MAX_SIDE, ArrayOptions
from hwgen.util.errors import InputError, refuse_large_result

_DATAFLOWS = {"ws": "weight-stationary", "os": "output-stationary"}


class ArrayDesign(ArrayOptions):
    """A design around one systolic array."""

    def describe_sums(self) -> str:
        """A paragraph for reports, on the overflow limit or the order of float additions."""
        if not self.is_float:
            return f"Any K up to {self.max_k:,} is exact; the hardware does not detect overflow."
        order = {
            "ws": f"Each {self.rows} products along K are added pairwise, and those sums in order.",
            "os": "Product i goes to sum i mod 4, and the result is (s0 + s2) + (s1 + s3).",
        }
        skipped = " Every four k give two products, and a zero weight times infinity is zero."
        rounding = "Products and sums round to fp32, to nearest even."
        return f"{rounding}{skipped * bool(self.sparsity)} {order[self.dataflow]}"

    def alternatives(self) -> Iterator[Self]:
        """Arrays of the same proportions."""
        longer = max(self.rows, self.cols)
        for side in range(1, MAX_SIDE + 1):
            rows, cols = (max(round(n * side / longer), 1) for n in (self.rows, self.cols))
            if not (self.sparsity and self.dataflow == "ws" and rows % sparsity.KEPT):
                yield self.replace(rows=rows, cols=cols)

    def default_name(self) -> str:
        """The size and dataflow, then any format or style that is not the default."""
        fields, words = ArrayDesign.model_fields, [self.family, f"{self.rows}x{self.cols}"]
        formats = ("activation", "weight", "accumulator")
        words.append(self.dataflow)
        if any(getattr(self, name) != fields[name].default for name in formats):
            words += [str(getattr(self, name)) for name in formats]
        words += ["sparse"] * bool(self.sparsity) + ["2x"] * self.double_pump
        return "_".join(words + [self.mac] * (self.mac != "auto"))

    def summary(self) -> str:
        return (
            (
                f"{self.rows} x {self.cols} {_DATAFLOWS[self.dataflow]} systolic array, "
                f"{self.activation} x {self.weight} -> {self.accumulator}"
            )
            + f", {self.sparsity} sparse" * bool(self.sparsity)
            + ", double-pumped" * self.double_pump
        )

    def accept(self, inputs: Arrays) -> Arrays:
        if not {"a", "b"} <= inputs.keys():
            raise InputError(
                f"the input holds {', '.join(map(repr, inputs)) or 'nothing'}, but needs matrices "
                "'a' (M x K) and 'b' (K x N). Save them with numpy.savez(FILE, a=a, b=b)."
            )
        a, b = inputs["a"], inputs["b"]
        for name, matrix in (("a", a), ("b", b)):
            if matrix.ndim != 2 or not matrix.size:
                raise InputError(
                    f"{name} has shape {matrix.shape}, but it must be a matrix of at least 1 x 1."
                )
        if a.shape[1] != b.shape[0]:
            raise InputError(
                f"a is {a.shape[0]} x {a.shape[1]} and b is {b.shape[0]} x {b.shape[1]}, but a "
                "needs as many columns as b has rows. Give a as M x K and b as K x N."
            )
        refuse_large_result(len(a) * b.shape[1], "a")
        self.check_k(len(b))
        a, b = self.activation.cast(a, "a"), self.weight.cast(b, "b")
        if self.sparsity:
            sparsity.check_pattern(b)
        return {"a": a, "b": b}

    def product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The golden model of the array, for accepted matrices."""
        if isinstance(self.accumulator, IntFormat):
            return golden.matmul(a, b, self.accumulator)
        products = (golden.sparse_products if self.sparsity else golden.dense_products)(a, b)
        if self.dataflow == "ws":
            return golden.sum_in_blocks(products, self.rows)
        return golden.sum_interleaved(products)

    def check_k(self, k: int) -> None:
        if k > self.max_k:
            raise InputError(
                f"a sum of K = {k} products could overflow accumulator {self.accumulator}, which "
                f"holds {self.max_k}. Generate with --accumulator {self._accumulator_for(k)}."
            )

    def _operands(self, rng: np.random.Generator, a: np.ndarray, b: np.ndarray) -> Arrays:
        return {"a": a, "b": sparsity.pruned(b, rng) if self.sparsity else b}

    def random_operands(self, rng: np.random.Generator, m: int, k: int, n: int) -> Arrays:
        """Matrices that the design takes, with `k` cut to `max_k`."""
        k = min(k, self.max_k)
        a, b = self.activation.random(rng, (m, k)), self.weight.random(rng, (k, n))
        return self._operands(rng, a, b)

    def cases(self, rng: np.random.Generator) -> dict[str, Arrays]:
        rows, cols, (x, w, _) = self.rows, self.cols, self._formats
        step = self.macs_per_cycle // cols
        k = min(2 * step + 37, self.max_k)
        a, b = samples.extremes(x, rng, 1, k), samples.extremes(w, rng, cols, k)
        cases = {
            "random": self.random_operands(
                rng, rows + 2, 2 * step + 9 * self.is_float + 1, cols + 1
            ),
            "corner values": self._operands(rng, a, b.T),
            "one element": self.random_operands(rng, 1, 1, 1),
            "two rows": self.random_operands(rng, 2, 6 * step, cols),
            "short sums": self.random_operands(rng, 4 * rows + 33, 2, max(cols - 1, 1)),
        }
        if self.is_float:
            a, b = (
                samples.specials(x, rng, 7, step + 2),
                samples.specials(w, rng, cols + 6, step + 2),
            )
            cases["zeros, infinities and NaN"] = self._operands(rng, a, b.T)
        return cases
