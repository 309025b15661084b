"""From a request to trained runs in a folder."""
