"""What makes the loop fast: recordings on a CPU, and graphs on a GPU."""
