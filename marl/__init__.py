"""The layer for teams, between the learner and the experiments. It has no algorithm yet."""
