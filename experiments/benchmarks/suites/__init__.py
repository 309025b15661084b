"""The suites of `seedbed bench`."""
