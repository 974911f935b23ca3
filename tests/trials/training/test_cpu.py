"""What makes a CPU fast: trials side by side, kept memory and the right kernels."""

import copy
import subprocess
import sys
import threading
import time
import weakref
from contextlib import closing

import pytest
import torch
from torch import nn

from training_support import collect, losses, open_worker, tiny, train
from xraytune_trials.garbage import collection_paused
from xraytune_trials.messages import Job, Order
from xraytune_trials.training.adam import Adam
from xraytune_trials.training.depthwise import use_float32_where_faster
from xraytune_trials.training.device import Device
from xraytune_trials.training.lanes import ThreadLane
from xraytune_trials.training.learner import Learner, trains_aside
from xraytune_trials.training.worker import DeviceWorker


def cpu(threads):
    return Device(torch.device("cpu"), torch.float32, threads=threads)


def lanes(shards, run, threads, settings):
    with closing(DeviceWorker(Job(shards, run), cpu(threads))) as worker:
        return worker.prepare([settings]).lanes


@pytest.mark.parametrize(("threads", "expected"), [(1, 1), (2, 2), (6, 3), (16, 4)])
def test_trials_share_the_cores_evenly(threads, expected, shards, tmp_path):
    assert lanes(shards, tmp_path, threads, tiny()) == expected


def test_heads_on_cached_features_take_turns(shards, tmp_path):
    assert lanes(shards, tmp_path, 2, tiny(model__freeze=True)) == 1


def test_a_users_own_model_is_kept_out_of_threads():
    assert trains_aside(tiny()) and not trains_aside(tiny(model__kind="mine:build"))


def test_a_closed_worker_is_freed_at_once(shards, tmp_path):
    with collection_paused():
        with open_worker(shards, tmp_path, cpu(2), lanes=2) as worker:
            train(worker, 0, tiny())
        gone = weakref.ref(worker)
        del worker
        assert gone() is None


def test_latency_is_timed_while_no_lane_works():
    device, done = cpu(2), threading.Event()
    work = ThreadLane(device, 1, lambda: None).perform(lambda: time.sleep(0.2) or done.set())
    next(work, None)
    device.synchronize()
    assert done.is_set()


def test_no_more_trials_train_at_once_than_fit_in_memory(shards, tmp_path, monkeypatch):
    monkeypatch.setattr(Device, "free_bytes", lambda _: 100 << 20)
    assert lanes(shards, tmp_path, 2, tiny()) == 2
    assert lanes(shards, tmp_path, 2, tiny(train__image_size=192)) == 1


def test_two_trials_step_at_the_same_time(shards, tmp_path, monkeypatch):
    update, together = Learner._update, threading.Barrier(2)

    def meet(*arguments):
        together.wait(60)
        update(*arguments)

    monkeypatch.setattr(Learner, "_update", meet)
    with open_worker(shards, tmp_path, cpu(2), lanes=2) as worker:
        for trial in (0, 1):
            worker.submit(Order(trial, tiny(train__epochs=1), 1))
        assert all(losses(collect(worker, trial)) for trial in (0, 1))


def test_an_error_on_a_lanes_thread_fails_that_trial_alone(shards, tmp_path, monkeypatch):
    update = Learner._update

    def fail_if_deep(self, *arguments):
        if self.settings.model.dense_layers == 2:
            raise ValueError("too deep")
        update(self, *arguments)

    monkeypatch.setattr(Learner, "_update", fail_if_deep)
    with open_worker(shards, tmp_path, cpu(2), lanes=2) as worker:
        for trial, layers in enumerate((2, 1, 1)):
            worker.submit(Order(trial, tiny(model__dense_layers=layers), 3))
        ends = [collect(worker, trial)[-1] for trial in range(3)]
    assert [end.ending for end in ends] == ["failed", "finished", "finished"]
    assert ends[0].reason == "ValueError: too deep"


@pytest.mark.parametrize(
    ("window", "stride", "side", "is_changed"),
    [(3, 1, 8, False), (3, 2, 8, True), (5, 1, 8, True), (3, 1, 2, True)],
)
def test_slow_depthwise_layers_train_in_float32(window, stride, side, is_changed):
    torch.manual_seed(0)
    plain = nn.Conv2d(16, 16, window, stride, window // 2, groups=16)
    changed, inputs = copy.deepcopy(plain), torch.randn(4, 16, side, side).bfloat16()
    use_float32_where_faster(changed)
    plain(inputs.float()).sum().backward()
    with torch.autocast("cpu", torch.bfloat16):
        outputs = changed(inputs)
        with torch.no_grad():
            assert torch.equal(changed(inputs), plain(inputs))
    outputs.float().sum().backward()
    assert outputs.dtype == torch.bfloat16
    assert torch.equal(changed.weight.grad, plain.weight.grad) == is_changed


def test_adam_steps_channels_last_weights_where_they_lie():
    torch.manual_seed(0)
    plain = nn.Conv2d(4, 8, (3, 5))
    ours = cpu(1).hold(copy.deepcopy(plain))
    usual, adam = torch.optim.Adam(plain.parameters(), 0.01), Adam(ours, {}, 0.0, cpu(1))
    adam.set_rate(0.01)
    for inputs in torch.randn(3, 2, 4, 8, 8):
        for optimizer, layer in ((usual, plain), (adam, ours)):
            optimizer.zero_grad()
            layer.weight.data = layer.weight.data.clamp(-0.1, 0.1)  # as a constrained model does
            layer(inputs).square().mean().backward()
        usual.step()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            adam.step(torch.amp.GradScaler("cpu", enabled=False))
    torch.testing.assert_close(ours.weight, plain.weight)
    moment = usual.state[plain.weight]["exp_avg"]
    torch.testing.assert_close(adam.state["adam.exp_avg.weight"], moment)
    called = {event.name for event in profile.events()}
    assert "aten::_fused_adam_" in called and "aten::clone" not in called


def test_freed_memory_is_used_again_without_page_faults():
    script = """
import resource, sys, threading
from xraytune_trials.allocator import keep_freed_memory
def faults(): return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
def work():
    for _ in range(3):
        before, blocks = faults(), [b"x" * (40 << 20) for _ in range(3)]
        del blocks
    print(faults() - before)
work()
keep_freed_memory()
threading.Thread(target=work).start()
"""
    usual, kept = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert kept < usual / 10
