"""Normalising, augmenting and extracting features, one utterance at a time."""

from melfeed.transforms.chain import Pipeline
from melfeed.transforms.config import PipelineSpec, pipeline

__all__ = ["Pipeline", "PipelineSpec", "pipeline"]
