"""rejax's PPO under `vmap` as a benchmark peer. A script: `python peer_rejax.py JOB_AS_JSON`.

It runs in an environment of its own, so it imports nothing from seedbed. Compilation is left
out of the span that it prints, and rejax's evaluations are switched off.
"""

import json
import sys
import time
from importlib.metadata import version
from typing import Any


def main(job: dict[str, Any]) -> None:
    import jax
    from rejax import PPO

    settings = job["settings"]
    rollout = settings["n_envs"] * settings["n_steps"]
    steps = -(-settings["steps"] // rollout) * rollout
    algorithm = PPO.create(
        env=job["env"],
        agent_kwargs={
            "activation": settings["activation"],
            "hidden_layer_sizes": settings["policy_layers"],
        },
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        num_envs=settings["n_envs"],
        num_steps=settings["n_steps"],
        num_epochs=settings["n_epochs"],
        num_minibatches=rollout // settings["minibatch_size"],
        clip_eps=settings["clip_range"],
        vf_coef=2 * settings["vf_coef"],  # its value loss has a factor of a half
        **{n: settings[n] for n in ("learning_rate", "gamma", "gae_lambda", "ent_coef")},
        max_grad_norm=settings["max_grad_norm"],
    ).replace(eval_callback=lambda *_: ())
    keys = jax.numpy.stack([jax.random.PRNGKey(seed) for seed in job["seeds"]])
    train, keys = (jax.vmap(algorithm.train), keys) if len(keys) > 1 else (algorithm.train, keys[0])
    compiled = jax.jit(train).lower(keys).compile()
    start = time.time()
    state, _ = jax.block_until_ready(compiled(keys))
    spans = [(start, time.time())]
    total = sum(state.global_step.ravel().tolist())
    print(json.dumps({"steps": total, "spans": spans, "version": version("rejax")}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
