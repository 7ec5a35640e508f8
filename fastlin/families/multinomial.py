"""Classes 0, 1, 2 and so on, with the softmax link. Class 0 has the score 0."""

from fastlin.families.base import Family
from fastlin.kernels.cpu import LANES
from fastlin.kernels.elementary import log1p
from fastlin.kernels.outputs import DEPTH, Softmax
from fastlin.kernels.panel import FILLED, STRIDE, fill
from fastlin.kernels.simd import Pointer, Value, across, loop, select, zeros


class Multinomial(Family):
    @classmethod
    def panel(
        cls, scores: Pointer, n_scores: Value, y: Pointer, weights: Pointer, place: Pointer
    ) -> Value:
        """The factors are the classes' probabilities."""
        n_classes = n_scores + 1
        residuals = scores + n_classes * place[STRIDE]
        (loss,), stride = zeros(1), place[STRIDE]
        fill(scores, 0, 1, 0.0, place)
        for r in loop(0, place[FILLED], DEPTH * LANES):
            rows, own = Softmax(scores, n_classes, r, place), zeros(DEPTH)
            label, w = (
                [column.load(r + v * LANES) for v in range(DEPTH)] for column in (y, weights)
            )
            for k in loop(1, n_classes):
                for v in range(DEPTH):
                    own[v].value = select(
                        label[v].equals(k.to_float()), rows.cell(k, v).load(), own[v].value
                    )
            losers = rows.exponentiate(overwrite=True)
            gains = [1.0 / (1.0 + rest) for rest in losers]
            for v in range(DEPTH):
                loss.add_product(w[v], log1p(losers[v]) + (rows.highest[v] - own[v].value))
                rows.cell(0, v)[0] = rows.cell(0, v).load() * gains[v]
            for k in loop(1, n_classes):
                for v in range(DEPTH):
                    rows.cell(k, v)[0] = p = rows.cell(k, v).load() * gains[v]
                    miss = select(rows.winner[v].equals(label[v]), -losers[v] * gains[v], p - 1.0)
                    residuals[(k - 1) * stride + r + v * LANES] = w[v] * select(
                        label[v].equals(k.to_float()), miss, p
                    )
        return across(loss.value)
