"""What can be done with a finished run folder: evaluate it, and record it on video."""
