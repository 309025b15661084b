"""The parts that PPO's family is made of: critics, samplers and extra terms."""
