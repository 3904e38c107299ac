import jax
import numpy as np
import pytest
from studyctl.runtime.envs.monitor import Monitor
from studyctl.runtime.training.checkpoint import pack

pytestmark = pytest.mark.slow

GOALS = " & ".join(f"F (a{i} & b{i})" for i in range(8))


def test_the_largest_monitor_steps_alike_in_python_and_compiled():
    monitor = Monitor.compile(GOALS, "one_hot")
    assert monitor.transitions.shape == (256, 2**16)
    compiled, state = jax.jit(monitor.step), np.int32(0)
    for goal in range(8):
        assert not monitor.accepts(state)
        letter = monitor.letter({f"a{goal}": True, f"b{goal}": True, "b7": True})
        stepped, state = compiled(state, letter), monitor.step(state, letter)
        assert stepped == state and stepped.dtype == state.dtype == np.int32
    assert monitor.accepts(state) and monitor.is_settled(state)
    assert len(pack(monitor.to_record())) < 1000


def test_records_tell_wide_monitors_apart():
    first, second = (" | ".join(f"{sign}p{i}" for i in range(11)) for sign in ("", "!"))
    records = [Monitor.compile(formula, "one_hot").to_record() for formula in (first, second)]
    assert records[0] != records[1]
