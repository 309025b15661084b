"""The policy and its layers, with a run axis on every weight."""
