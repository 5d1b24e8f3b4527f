"""The data layer for training speech models."""
