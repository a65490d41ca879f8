"""Your own optimizer: quasi-hyperbolic momentum (Ma and Yarats, 2019).

From this folder: gdbench optimizer=qhm,momentum optimizer.nu=0.5,0.7 dataset=diabetes
"""

import gdbench


@gdbench.rule
def qhm(w, g, lr, t, state, beta=0.99, nu=0.7):
    state.average = beta * state.average + (1 - beta) * g
    return w - lr * ((1 - nu) * g + nu * state.average)
