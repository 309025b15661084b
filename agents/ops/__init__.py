"""Maths on tensors with a run axis: statistics, scans and optimisers."""
