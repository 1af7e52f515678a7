"""Cheap NumPy problems with reals x, integers z and categoricals c, for `benchmarks.mixed`."""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Design(NamedTuple):
    """`function(x, z, c)` gives the distance from the optimum, and then any constraints."""

    function: Callable
    reals: list
    integers: list
    levels: list


def _rotation(generator, size):
    return np.linalg.qr(generator.normal(size=(size, size)))[0]


def synthetic(size=5, levels=5):
    """So many variables of each kind. The first four follow the paper on CatCMA with margin, with a moved optimum."""
    generator, each = np.random.default_rng(size), np.arange(size)
    best_x, best_z = generator.uniform(-2, 2, size), generator.integers(-6, 7, size)
    best_c, axes = generator.integers(0, levels, size), np.logspace(0, 3, 2 * size)
    rotation, shifts = _rotation(generator, 2 * size), generator.uniform(-1, 1, (size, levels))
    costs = np.where(np.arange(levels) == best_c[:, None], 0, generator.uniform(0.2, 2, (size, levels)))

    def offsets(x, z):
        return np.concatenate([x - best_x, z - best_z])

    def after_the_first_wrong(c):
        return size - np.cumprod(c == best_c).sum()

    def proximity(x, z, c):
        wrong = (c - best_c) % levels / levels
        return np.sum((offsets(x, z) / np.repeat([3, 10], size) - np.tile(wrong, 2)) ** 2) + wrong.sum()

    def rosenbrock(x, z, c):
        y = np.concatenate([(z - best_z) / 4, x - best_x]) + 1
        return np.sum(100 * (y[1:] - y[:-1] ** 2) ** 2 + (y[:-1] - 1) ** 2) + costs[each, c].sum()

    def rastrigin(x, z, c):
        y = offsets(x, z) / np.repeat([1, 3], size)
        return np.sum(y**2 + 10 - 10 * np.cos(2 * np.pi * y)) + costs[each, c].sum()

    def valley(x, z, c):
        return np.sum((axes ** (1 / 3) * (rotation @ offsets(x, z))) ** 2) + costs[each, c].sum()

    def moving(x, z, c):
        return np.sum(offsets(x - shifts[each, c], z) ** 2) + costs[each, c].sum()

    def chain(x, z, c):
        wrong = (c - best_c) % levels
        return np.sum(abs(offsets(x, z))) + np.sum(wrong[1:] != wrong[:-1]) + 0.5 * (wrong[0] != 0)

    def limited(x, z, c):
        y = offsets(x, z)
        return np.sum(y**2) + 2 * y[:2].sum() + costs[each, c].sum(), *-y[:2]

    functions = {
        "Sphere": lambda x, z, c: np.sum(offsets(x, z) ** 2) + np.sum(c != best_c),
        "Ellipsoid": lambda x, z, c: np.sum((axes * offsets(x, z)) ** 2) + after_the_first_wrong(c),
        "Reversed ellipsoid": lambda x, z, c: np.sum((axes[::-1] * offsets(x, z)) ** 2) + after_the_first_wrong(c),
        "Proximity": proximity,
        "Rosenbrock": rosenbrock,
        "Rastrigin": rastrigin,
        "Rotated valley": valley,
        "Categories move the optimum": moving,
        "Categories must agree": chain,
        "Two active constraints": limited,
    }
    space = [(-3, 3)] * size, [(-10, 10)] * size, [levels] * size
    return {name: Design(function, *space) for name, function in functions.items()}


def _training(x, z, c):
    """A made-up validation loss. The best rate follows the optimizer and the width, and a far higher one diverges."""
    (rate, decay, dropout, momentum), (layers, width), (optimizer, activation) = x, z, c
    excess = rate - (-1.2, -3.1, -2.6, -3.6)[optimizer] + 0.15 * (width - 8) + 0.8 * (momentum - 0.9)
    if excess > 1.3:
        return 3.0
    capacity = 0.01 * (layers - 5) ** 2 + 0.015 * (width - 8) ** 2
    overfit = 0.4 * (dropout - 0.2 - 0.03 * (width - 8)) ** 2 + 0.02 * np.log1p((decay + 4 + excess) ** 2)
    choices = (0.06, 0.0, 0.03, 0.015)[optimizer] + (0.02, 0.0, 0.1)[activation] * layers / 5
    return 1 - np.exp(-0.5 * excess**2) + capacity + overfit + choices + 0.1 * (momentum - 0.9) ** 2


@functools.cache
def _regression_data():
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(100, 4))
    return inputs, np.sin(2 * inputs[:, 0]) + 0.5 * inputs[:, 1] * inputs[:, 2] + 0.05 * generator.normal(size=100)


def _kernel_ridge(x, z, c):
    """A real one: the validation error of kernel ridge regression, which cannot reach 0."""
    inputs, outputs = _regression_data()
    scaled = (np.tanh(inputs), inputs, np.sign(inputs) * abs(inputs) ** 0.5)[c[1]] * 10 ** x[None, 1:]
    products = scaled @ scaled[:60].T
    squares = np.maximum(np.sum(scaled**2, 1)[:, None] + np.sum(scaled[:60] ** 2, 1)[None] - 2 * products, 0)
    kernels = (lambda: np.exp(-np.sqrt(squares)), lambda: (1 + products / 4) ** z[0], lambda: np.exp(-squares))
    kernel = (*kernels, lambda: (1 + squares / z[0]) ** -z[0])[c[0]]()
    weights = np.linalg.lstsq(kernel[:60] + 10 ** x[0] * np.eye(60), outputs[:60])[0]
    return np.mean((kernel[60:] @ weights - outputs[60:]) ** 2)


def _branin(x, z, c):
    a, b = x[0], z[0] / 10
    value = (b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10
    return (value - 0.397887) * (1.5, 1, 2)[c[0]] + (0.5, 0, 0.2)[c[0]]


def _ackley(x, z, c):
    y = np.concatenate([x - 0.4, (z - 3) / 8, (c * 3 % 7 - 2) / 4])
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(y**2))) - np.exp(np.mean(np.cos(2 * np.pi * y)))


def _rough(x, z, c):
    """A bowl under ripples too fine to follow, as a training seed leaves them."""
    y = np.concatenate([x - 0.3, (z - 20) / 64])
    ripple = np.sin(1e4 * (y @ np.arange(1, 9) + c.sum())) ** 2
    return np.sum(0.6 ** np.arange(8) * abs(y)) + 0.05 * np.sum(c != 1) + 0.05 * ripple


def tuning_jobs():
    return {
        "A made-up training job": Design(_training, [(-6, 0), (-7, -1), (0, 0.7), (0, 1)], [(1, 8), (4, 11)], [4, 3]),
        "Kernel ridge regression": Design(_kernel_ridge, [(-8, 2)] + [(-2, 1)] * 4, [(1, 6)], [4, 3]),
        "Branin, 3 of 10 matter": Design(_branin, [(-5, 10)] * 5, [(0, 150)] * 3, [3, 3]),
        "Ackley, mostly categories": Design(_ackley, [(-1, 1)] * 2, [(-8, 8)], [7] * 4),
        "A rough bowl": Design(_rough, [(0, 1)] * 6, [(1, 64)] * 2, [3, 4, 5]),
    }


def mixint(size, instance):
    """COCO's 24 functions of bbob-mixint, in which the last fifth of the variables are reals."""
    import cocoex

    suite, designs = cocoex.Suite("bbob-mixint", f"instances: {instance}", f"dimensions: {size}"), {}
    for index in range(24):
        problem = suite.get_problem(index)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            problem._best_parameter("print")
            optimum = problem(np.loadtxt("._bbob_problem_best_parameter.txt"))
        bounds = np.stack([problem.lower_bounds, problem.upper_bounds], axis=1)
        integers, reals = np.split(bounds, [problem.number_of_integer_variables])

        def function(x, z, c, problem=problem, optimum=optimum, suite=suite):
            return problem(np.concatenate([z, x])) - optimum

        designs[f"f{index + 1}, {size}, {instance}"] = Design(
            function, reals.tolist(), integers.astype(int).tolist(), []
        )
    return designs
