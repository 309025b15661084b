"""Built-in claims whose verdicts do not follow from their experiments. They still run."""

from seedbed.experiments.claims.claim import BUILT_IN
from seedbed.experiments.claims.verdict import Verdict, Withdrawal
from seedbed.experiments.storage.files import plain
from seedbed.experiments.studies.toml_file import read_toml

REASONS = {
    "batch-size-invariance": (
        "The rules removed most of the spread between batch sizes; only an arbitrary margin made "
        "the rest a failure"
    ),
    "cppo-matches-dense-ppo": (
        "On four of the five tasks PPO nearly always succeeds with either reward, so they are too "
        "easy to test the claim"
    ),
    "d-ppo-variance": "It tested a guess at the dropout rule, which may not be the paper's",
    "decentralized-po": (
        "It was decided by counting every dip of the return, however small, at an untuned KL "
        "target; a smaller target reverses the result"
    ),
    "discovered-po-entropy": (
        'On one of the two tasks the margin for "not worse" was three quarters of PPO\'s score, '
        "and the method was in fact worse"
    ),
    "mappo-practices": (
        "Training stopped before any arm was halfway from random play to a good team"
    ),
    "ppo-stagnation": (
        "The arm that was meant to take smaller steps took far larger ones; the other remedy, "
        "more envs, worked"
    ),
    "scheduled-noise-precision": (
        "Every arm stayed far below what PPO reaches on this task, so none got to where "
        "precision matters"
    ),
    "sp3o-value-error": "The critic never flattened, so the method had nothing to cure",
    "spo-trust-region": (
        "The only deciding check that failed asked PPO to stray, on two tasks that the paper does "
        "not use; those on SPO all passed"
    ),
}


def has_built_in_declaration(result: Verdict) -> bool:
    """False for a user's own claim of the same name. Unlike the hash, it holds on any device."""
    if result["name"] not in BUILT_IN:
        return False
    declaration, _ = read_toml(BUILT_IN[result["name"]])
    declaration.pop("paper", None)  # the larger scale is another experiment, under another name
    return plain(declaration) == result.get("declaration")


def with_withdrawal(result: Verdict) -> Verdict:
    """A withdrawn verdict moves from the key `verdict` to `withdrawn`, beside its reason."""
    if result["name"] not in REASONS or not has_built_in_declaration(result):
        return result
    former = result["withdrawn"]["verdict"] if "withdrawn" in result else result["verdict"]
    withdrawal = Withdrawal(verdict=former, reason=REASONS[result["name"]])
    return {**result, "verdict": None, "withdrawn": withdrawal}
