"""From a request to a checked list of runs."""
