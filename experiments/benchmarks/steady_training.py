"""seedbed's loop, timed as a JAX peer is. A script: `python steady_training.py JOB_AS_JSON`.

It logs nothing. The first iteration, which compiles and records, is left out of the spans that it
prints. Then it goes on training, for the job's steps in each round, one shard after another.
"""

import json
import math
import sys
import time
from importlib.metadata import version
from typing import Any

import torch

from seedbed.agents.trainer import Trainer
from seedbed.envs.registry import find_env
from seedbed.experiments.catalog import ALGORITHMS
from seedbed.experiments.launch.costs import runs_in_cache
from seedbed.experiments.launch.shards import even_parts
from seedbed.experiments.planning.plan import resolve
from seedbed.marl.critic import fit_to


def main(job: dict[str, Any]) -> None:
    algorithm = ALGORITHMS[job["algorithm"]]
    source = find_env(job["env"], job["env_kwargs"])
    seeds = job["seeds"]
    of_a_round = resolve(algorithm, source, "default", job["settings"])
    steps = job["repeats"] * of_a_round.total_steps + of_a_round.steps_per_iteration
    settings = resolve(algorithm, source, "default", job["settings"] | {"steps": steps})
    trainers = []
    n_shards = math.ceil(len(seeds) / runs_in_cache(settings, source))
    for part in even_parts(len(seeds), n_shards):
        own = seeds[part]
        env = source.make(own, settings.n_envs, "train")
        trainers.append(Trainer(fit_to(algorithm, env.spaces), env, [settings] * len(own), own))
        trainers[-1].iterate()

    spans = []
    for _ in range(job["repeats"]):
        start = time.time()
        for trainer in trainers:
            for _ in range(of_a_round.n_iterations):
                trainer.iterate()
        spans.append((start, time.time()))
    steps = len(seeds) * of_a_round.total_steps
    print(json.dumps({"steps": steps, "spans": spans, "version": version("seedbed")}))


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # as a worker does
    main(json.loads(sys.argv[1]))
