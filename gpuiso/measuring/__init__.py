"""Timing a tenant's work."""

from gpuiso.measuring._measure import Measurement, Timing, measure

__all__ = ["Measurement", "Timing", "measure"]
