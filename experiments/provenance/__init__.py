"""Which of a user's code made a run."""
