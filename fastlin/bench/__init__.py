"""Least-squares solvers side by side: time, memory and correct digits."""

from fastlin.bench.problems import Problem
from fastlin.bench.report import Report
from fastlin.bench.runner import compare

__all__ = ["Problem", "Report", "compare"]
