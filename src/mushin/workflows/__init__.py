"""The sweep decorator and the workflow classes."""

from mushin.workflows.base import BaseWorkflow
from mushin.workflows.metrics import MultiRunMetricsWorkflow
from mushin.workflows.robustness import RobustnessCurve

__all__ = ["BaseWorkflow", "MultiRunMetricsWorkflow", "RobustnessCurve"]
