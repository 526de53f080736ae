"""The error function."""

from __future__ import annotations

from typing import Final

from tecc.ir.build import call, less, select
from tecc.ir.dtypes import FLOAT32, FLOAT64
from tecc.ir.expr import Expr, like
from tecc.lowering.math.exponentials import moderate_exp2
from tecc.lowering.math.floats import Coefficients, fma, no_higher, polynomial

_SATURATED: Final = {FLOAT32: 4.0, FLOAT64: 6.0}
"""From here on, the result rounds to 1."""

# erf(x) = x + x P(x^2) for |x| <= 1, to 2^-29.4 and 2^-56.0.
_NEAR: Final[Coefficients] = {
    FLOAT32: (
        0.12837917,
        -0.37612626,
        0.11283579,
        -0.026853347,
        0.005187162,
        -0.0007997857,
        7.8069555e-05,
    ),
    FLOAT64: (
        0.12837916709551256,
        -0.3761263890318338,
        0.11283791670940112,
        -0.026866170642690052,
        0.005223977604264582,
        -0.0008548325902680273,
        0.00012055294243209473,
        -1.4924746855132441e-05,
        1.64477640308212e-06,
        -1.6212364155461594e-07,
        1.3741127033432886e-08,
        -7.841370254794671e-10,
    ),
}
# erf(x) = 1 - 2^P(x - 1) from 1 to `_SATURATED`, to 2^-25.6 and 2^-54.5.
_FAR: Final[Coefficients] = {
    FLOAT32: (-2.6684167, -3.807215, -1.2165031, -0.05922498, 0.013055503, -0.0016699359),
    FLOAT64: (
        -2.6684166967815997,
        -3.807225345853538,
        -1.2163466576904245,
        -0.059959989941955304,
        0.014475749011275971,
        -0.0028535029562539735,
        0.00034235314276275994,
        3.799954154245739e-05,
        -3.9361466300537006e-05,
        1.4124102624866373e-05,
        -3.2510317122750372e-06,
        4.266035072349478e-07,
        1.2272545111402057e-08,
        -2.024060377070024e-08,
        4.669001130985607e-09,
        -5.292667951081137e-10,
        2.541592167646361e-11,
    ),
}


def erf(x: Expr) -> Expr:
    size = no_higher(call("abs", x), _SATURATED[x.dtype.scalar])
    near = fma(size, polynomial(size * size, _NEAR), size)
    far = like(1, x) - moderate_exp2(polynomial(size - 1, _FAR))
    return call("copysign", select(less(size, 1), near, far), x)
