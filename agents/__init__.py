"""The learner: networks, the five parts of an algorithm, and the one loop."""
