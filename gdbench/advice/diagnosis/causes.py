"""Puts the checks in order, and decides whether the rate is to blame."""

from gdbench.advice.case import Case, Diagnosis
from gdbench.advice.diagnosis.gradient import gradient_fault, wrong_gradient
from gdbench.advice.lab import Lab


def diagnose(lab: Lab, case: Case) -> Diagnosis:
    """The causes of one problem's trouble, the likeliest first."""
    fault = gradient_fault([*case.own, *case.every])
    if fault is None:
        return Diagnosis()
    uphill = fault.point == 0 and fault.given @ fault.measured < 0
    reason = "The rate is not the cause: the gradient points uphill." if uphill else ""
    return Diagnosis([wrong_gradient(fault)], reason)
