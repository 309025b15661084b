"""Teams: critic inputs, turns, deaths, and the multi-agent algorithms."""
