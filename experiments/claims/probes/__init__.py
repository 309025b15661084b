"""Small envs with exact answers, and terms that only measure, for the claims about variants."""
