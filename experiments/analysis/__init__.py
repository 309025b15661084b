"""From runs to numbers: scores, curves, intervals and verdicts."""
