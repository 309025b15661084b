"""Capturing, with stand-ins for CUDA: what steps aside, what fails, and what is freed."""

import gc
import weakref
from dataclasses import replace

import pytest
import torch

from gpu_helpers import (
    HIDDEN_READS,
    Drawn,
    Rebinding,
    StandInGraph,
    StandInWaits,
    gradient_of_a_product,
    pretend_streams,
    use_stand_in_graphs,
)
from helpers import is_captured, make_trainer, weights
from seedbed import PPO, UsageError
from seedbed.agents.accel.cuda_graphs import Captured, own_stream
from seedbed.agents.accel.guard import Guard
from seedbed.envs.registry import find_env

SIZES = {"fused": False, "n_envs": 3, "n_steps": 4, "minibatch_size": 6, "n_epochs": 1}


@pytest.fixture(autouse=True)
def stand_in_graphs(monkeypatch):
    use_stand_in_graphs(monkeypatch)


def unguarded(function):
    return Captured(function, Guard("this function"))


def captured_like_eager(env, algorithm="ppo"):
    eager, captured = (make_trainer(env, algorithm, (0, 1), **SIZES) for _ in "ab")
    captured.fast_path.capture()
    for _ in range(4):
        eager.iterate()
        captured.iterate()
    assert torch.equal(weights(eager), weights(captured))
    return captured


def graphs_of(trainer):
    phases = [x for owner in (trainer.source, *trainer.learners) for x in owner.runners.values()]
    return [capture.graph for phase in phases for capture in phase.captures.values()]


def test_a_trainers_graphs_share_one_pool_and_another_trainers_do_not():
    trainers = [make_trainer(Drawn, **SIZES) for _ in "ab"]
    for trainer in trainers:
        trainer.fast_path.capture()
        trainer.iterate()
        trainer.iterate()
    first, second = map(graphs_of, trainers)
    assert len(first) >= 5 and all(graph.pool() is first[0].pool() for graph in first)
    assert second[0].pool() is not first[0].pool()


def test_an_envs_own_generator_draws_anew_in_each_replay():
    trainer = captured_like_eager(Drawn)
    assert is_captured(trainer.source) and trainer.fast_path.notes() == []


def test_an_env_that_reports_success_only_at_the_end_or_gives_plain_numbers_is_captured():
    class Terse(Drawn):
        def step(self, action):
            obs, reward, terminated, _, info = super().step(action)
            return obs, reward, terminated, False, info | {"final_info": {"success": terminated}}

    trainer = captured_like_eager(Terse)
    assert trainer.env.spaces.signals and trainer.fast_path.notes() == []


def test_an_env_that_counts_in_python_is_not_frozen_in_a_graph():
    class Counts(Drawn):
        def reset(self, seed):
            self.count = 0
            return super().reset(seed)

        def advance(self):
            self.count += 1
            self.x.fill_(1 / self.count)

    assert captured_like_eager(Counts).env.notes() == []  # a CPU has no graphs to speak of
    [note] = find_env(Counts, {"device": "cpu"}).make([0], 2, "train", "meta").notes()
    assert "changes `count` in Python" in note


def test_an_env_that_replaces_its_state_is_not_frozen_in_a_graph():
    notes = captured_like_eager(Rebinding).fast_path.notes()
    assert len(notes) == 1 and "keeps the new tensor that aten.remainder" in notes[0]


@pytest.mark.parametrize("operation", HIDDEN_READS)
def test_a_read_within_an_operation_is_named_and_stays_eager(operation, monkeypatch):
    function = HIDDEN_READS[operation]
    phase = unguarded(function)
    x = torch.tensor([[2.0, -1], [1, 3]])
    with StandInWaits(monkeypatch) as waits:
        results = [phase(x * k).clone() for k in (1, 2, -3)]
    assert operation in str(phase.guard.cause) and waits.reaction == 0
    assert torch.equal(results[2], function(x * -3))


def test_the_note_names_the_operation_and_the_users_line():
    def objective(ratio, advantage):
        return ratio * advantage * advantage.max().item()

    [note] = captured_like_eager(Drawn, replace(PPO, objective=objective)).fast_path.notes()
    assert "the update, because aten._local_scalar_dense" in note
    assert "test_cuda_graphs.py, line" in note and "without CUDA graphs" in note


def test_a_capture_runs_the_operations_that_the_first_call_was_seen_to_run(monkeypatch):
    """The stand-in is itself a dispatch mode, so here a graph that does nothing takes its place."""
    monkeypatch.setattr(StandInGraph, "__enter__", lambda self: self)
    monkeypatch.setattr(StandInGraph, "__exit__", lambda *_: None)
    phase, x = unguarded(gradient_of_a_product), torch.rand(2, 3)
    phase(x)
    with torch.autograd.profiler.profile() as profile:
        phase(x)
    assert "aten::item" not in {event.name for event in profile.function_events}
    assert phase.guard.cause is None


def test_a_capture_that_fails_stops_training_and_names_the_operation(monkeypatch):
    calls = []

    def reads_late(x):
        calls.append(gc.isenabled())
        return x * (x.sum().item() if len(calls) > 1 else 1)

    phase = unguarded(reads_late)
    message = r"failed at aten._local_scalar_dense.*test_cuda_graphs.py.*--cuda-graphs false"
    with StandInWaits(monkeypatch):
        phase(torch.ones(2))
        with pytest.raises(UsageError, match=message):
            phase(torch.ones(2))
    assert [capture.graph for capture in phase.captures.values()] == [None]
    assert calls == [True, False] and gc.isenabled()  # no collection may happen in a capture


def test_a_full_gpu_is_not_taken_for_a_fault_of_the_capture():
    errors = [torch.OutOfMemoryError("CUDA out of memory."), None]

    def function():
        if error := errors.pop():
            raise error

    phase = unguarded(function)
    phase()
    with pytest.raises(torch.OutOfMemoryError):
        phase()


def test_a_released_trainer_frees_its_graphs_without_a_collection():
    trainer = captured_like_eager(Drawn)
    graphs = [weakref.ref(graph) for graph in graphs_of(trainer)]
    graphs[0]().pool().latest = None
    gc.disable()
    try:
        trainer.fast_path.release()
        assert not any(graph() for graph in graphs)
    finally:
        gc.enable()


def test_the_side_stream_waits_at_its_start_and_is_waited_for_even_after_an_error(monkeypatch):
    events = pretend_streams(monkeypatch)
    with pytest.raises(KeyError), own_stream("cuda"):
        raise KeyError
    assert events == ["wait for default", "enter", "synchronize"]
