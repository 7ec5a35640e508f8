"""Two classes, 0 and 1, with the logit link."""

from fastlin.families.base import Family
from fastlin.kernels.elementary import exp_negative, log1p
from fastlin.kernels.simd import Value, maximum, select


class Binomial(Family):
    @staticmethod
    def terms(score: Value, y: Value) -> tuple[Value, Value, Value]:
        lead = select(y > 0.0, score, -score)  # of the row's own class
        odds = exp_negative(-abs(lead))  # of the less likely class, so that no tail loses digits
        larger = 1.0 / (1.0 + odds)
        miss = select(lead > 0.0, odds * larger, larger)
        loss = log1p(odds) + maximum(-lead, 0.0)
        return loss, select(y > 0.0, -miss, miss), odds * larger * larger
