"""The multi-agent particle envs (Lowe et al., 2017), as the mpe2 package has them."""
