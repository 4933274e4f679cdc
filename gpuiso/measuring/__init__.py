"""Timing a tenant's work."""

from gpuiso.measuring._comparison import Comparison
from gpuiso.measuring._measure import compare, measure
from gpuiso.measuring._measurement import Measurement, Timing

__all__ = ["Comparison", "Measurement", "Timing", "compare", "measure"]
