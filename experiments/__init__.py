"""The command line, presets, launching, run folders, statistics and figures."""
