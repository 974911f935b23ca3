"""The benchmark behind the README's figures, at its smallest."""

import re
import subprocess
import sys

import pytest

from support import ROOT, TINY


@pytest.mark.slow
def test_the_peers_and_the_product_are_timed_side_by_side(shards):
    script = ROOT / "tests" / "benchmarks" / "headline.py"
    options = ["--models=mobilenetv2", "--peers", "paper", "expert", "--epochs=18", "--at-once=1"]
    settings = [f"{key}={value}" for key, value in TINY.items()]
    command = [sys.executable, script, shards, *settings, "tracking=false", *options]
    shown = subprocess.check_output(command, text=True)
    rates = dict(re.findall(r"(\w+) +\d+ at once, \d+ s: ([\d.]+) trial-epochs/s", shown))
    assert list(rates) == ["xraytune", "paper", "expert"]
    ratios = [float(rates["xraytune"]) / float(rates[peer]) for peer in ("paper", "expert")]
    assert list(map(float, re.findall(r"throughput: ([\d.]+)x", shown))) == pytest.approx(
        ratios, abs=0.01
    )
