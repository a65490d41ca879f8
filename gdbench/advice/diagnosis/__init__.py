"""Why a network, or a user's own code, fails or does not learn."""

from gdbench.advice.diagnosis.causes import diagnose
from gdbench.advice.diagnosis.sharpness import sharpness_charts

__all__ = ["diagnose", "sharpness_charts"]
