"""Acting in envs: collecting rollouts, counting episodes and evaluating."""
