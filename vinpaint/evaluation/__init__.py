"""Scoring results against references, gating on the scores, and benchmarking methods."""

from vinpaint.evaluation.benchmark_methods import benchmark
from vinpaint.evaluation.evaluate_results import evaluate
from vinpaint.evaluation.report import EvaluationReport

__all__ = ["EvaluationReport", "benchmark", "evaluate"]
