from math import inf, nan

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from studyctl.runtime.learners.cpo.step import (
    Change,
    StepCase,
    conjugate_gradient,
    constrained_step,
    line_search,
)
from studyctl.spec.kinds.safety.learners import Cpo

MAX_KL = 0.01


def solve(matrix, target, steps):
    return conjugate_gradient(torch.tensor(matrix).mv, torch.tensor(target), steps).numpy()


def step_for(g, b, c, fisher=None):
    fisher = torch.tensor(np.eye(len(g)) if fisher is None else fisher)
    g, b = (torch.tensor(each, dtype=torch.float64) for each in (g, b))
    case, step = constrained_step(g, b, c, lambda v: conjugate_gradient(fisher.mv, v, 10), MAX_KL)
    return case, step.numpy()


def positive_definite(random, size):
    root = random.standard_normal((size, size))
    return root @ root.T / size + 0.1 * np.eye(size)


@pytest.mark.parametrize(
    ("c", "case", "step"),
    [
        (-0.2, 3, (0.141421, 0)),
        (-0.05, 2, (0.135830, -0.039373)),
        (0.05, 1, (0.075830, -0.119373)),
        (0.2, 0, (-0.084853, -0.113137)),
    ],
)
def test_worked_steps(c, case, step):
    assert step_for((1, 0), (0.6, 0.8), c) == (case, pytest.approx(step, abs=5e-7))


@pytest.mark.parametrize(
    ("g", "b", "c", "case", "step"),
    [
        ((1, 0), (0, 0), -0.1, 4, (0.02**0.5, 0)),
        ((1, 0), (1e-7, 0), 0.0, 4, (0.02**0.5, 0)),
        ((1, 0), (1e-7, 0), 0.1, 0, (0, 0)),  # nothing would lower the cost
        ((0, 0), (0, 0), 0.0, 4, (0, 0)),
        ((0, 0), (0, 1), -0.05, 2, (0, 0)),
        ((0, 0), (0, 1), 0.05, 1, (0, -0.05)),
        ((0, 2), (0, 1), -0.05, 2, (0, 0.05)),  # reward comes only with cost
        ((0, 2), (0, 1), 0.0, 1, (0, 0)),
        ((0, -2), (0, 1), 0.05, 1, (0, -(0.02**0.5))),
    ],
)
def test_vanishing_and_parallel_gradients(g, b, c, case, step):
    assert step_for(g, b, c) == (case, pytest.approx(step, abs=1e-12))


def general_solver(objective, fisher, b=None, c=None):
    """Minimises objective·d in the trust region and, if one is given, under the constraint."""
    limits = [{"type": "ineq", "fun": lambda d: 1 - d @ fisher @ d / 2 / MAX_KL}]
    if b is not None:
        limits.append({"type": "ineq", "fun": lambda d: -c - b @ d})
    start = np.zeros(len(objective))
    return minimize(objective.dot, start, constraints=limits, method="SLSQP", tol=1e-13).x


@pytest.mark.slow
def test_steps_agree_with_a_general_solver():
    seen = set()
    for seed in range(200):
        random = np.random.default_rng(seed)
        size = random.integers(2, 8)
        fisher, (g, b) = positive_definite(random, size), random.standard_normal((2, size))
        c = random.normal(scale=0.4)
        if seed % 10 == 0:
            b, c = 0 * b, -abs(c)
        case, step = step_for(g, b, c, fisher)
        safest = general_solver(b, fisher)
        feasible = c + b @ safest <= 0
        assert (case != StepCase.RECOVERY) == feasible
        expected = general_solver(-g, fisher, b, c) if feasible else safest
        np.testing.assert_allclose(step, expected, atol=1e-5)
        seen.add((case, abs(c + b @ step) < 1e-9))
    binding = {(1, True), (2, True)}
    assert seen == {(case, False) for case in StepCase} | binding


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_conjugate_gradient_is_best_in_its_krylov_space(steps):
    random = np.random.default_rng(steps)
    matrix, target = positive_definite(random, 30), random.standard_normal(30)
    basis = np.stack([np.linalg.matrix_power(matrix, k) @ target for k in range(steps)], 1)
    best = basis @ np.linalg.solve(basis.T @ matrix @ basis, basis.T @ target)
    np.testing.assert_allclose(solve(matrix, target, steps), best, atol=1e-7)


@pytest.mark.parametrize("scale", [0, 1e-25, 1e-6, 1, 1e6])
def test_conjugate_gradient_stays_put_once_it_has_converged(scale):
    random = np.random.default_rng(0)
    matrix, target = positive_definite(random, 4), scale * random.standard_normal(4)
    found = solve(matrix.astype(np.float32), target.astype(np.float32), 1000)
    np.testing.assert_allclose(found, np.linalg.solve(matrix, target), rtol=1e-4, atol=1e-20)


@pytest.mark.parametrize(
    ("case", "c", "change", "accepted"),
    [
        (3, -1, Change(0.01, 0, 1), True),
        (3, -1, Change(0.0101, 1, 0), False),
        (2, -1, Change(0, 1, 1.01), False),
        *[(case, -1, Change(0, -1e-9, 0), False) for case in (2, 3, 4)],
        *[(case, 1, Change(0, -5, -1e-9), True) for case in (0, 1)],
        *[(case, 1, Change(0, 5, 0), False) for case in (0, 1)],
        (1, 0, Change(0, -5, 0), True),
        (1, 0, Change(0, 5, 1e-9), False),
        (3, -1, Change(0, inf, 0), False),
        (0, 1, Change(0, nan, -1), False),
        (0, 1, Change(0, 0, -inf), False),
    ],
)
def test_line_search_rules(case, c, change, accepted):
    expected = (1, change) if accepted else (0, Change(0, 0, 0))
    assert line_search(lambda _: change, StepCase(case), c, MAX_KL, Cpo()) == expected


@pytest.mark.parametrize(("longest", "fraction"), [(0.6, 0.512), (0.044, 0.8**14), (0.043, 0)])
def test_line_search_takes_the_first_of_fifteen_fractions_that_passes(longest, fraction):
    found, _ = line_search(
        lambda f: Change(MAX_KL * f / longest, 1, 0), StepCase.SLACK, -1, MAX_KL, Cpo()
    )
    assert found == pytest.approx(fraction)
