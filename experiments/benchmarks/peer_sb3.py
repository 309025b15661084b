"""Stable-Baselines3 as a peer. Also a script: `python peer_sb3.py JOB_AS_JSON`.

It trains the job's seeds one after another on one thread, and prints when each started and ended.
"""

import json
import sys
import time
from typing import Any

# Of seedbed, this loads only that one small module, so the peer's time and memory stay its own.
from seedbed.experiments.studies.sb3_model import make_model


def main(job: dict[str, Any]) -> None:
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    spans = []
    steps = 0
    for seed in job["seeds"]:
        model = make_model(job["algorithm"], job["env"], job["settings"], seed)
        start = time.time()
        model.learn(job["settings"]["steps"])
        spans.append((start, time.time()))
        steps += model.num_timesteps
    print(json.dumps({"steps": steps, "spans": spans, "version": stable_baselines3.__version__}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
