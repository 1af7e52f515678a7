"""`LowRankES` on four networks, beside evosax, our `OpenES`, and plain forward passes with shared weights."""

import math
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

import evojax_es as es
from benchmarks import models, report, timing
from benchmarks.job import Job, Trial

OFFSPRING, STEP_SIZE, LEARNING_RATE = 256, 0.01, 0.003
GENERATIONS, FEW_GENERATIONS = 40, 3
TIMED = {"MLP": models.mlp, "CNN": models.cnn, "LSTM": models.lstm, "Transformer": models.transformer}


def tester(model):
    """The loss on batches that no run has seen."""
    keys = jax.random.split(jax.random.key(2**31 - 1), 64)
    return jax.jit(lambda params: jax.vmap(model.loss, (None, 0))(params, keys).mean())


def problem_of(model):
    return es.Problem(model.loss, es.like(model.init()), stochastic=True)


def ours(kind, make, generations):
    """A whole call, with its tracing, its start and its finish."""
    model = make()
    problem, algorithm, test = problem_of(model), kind(OFFSPRING, STEP_SIZE, learning_rate=LEARNING_RATE), tester(model)

    def run(turn):
        return jax.block_until_ready(es.run(problem, algorithm, generations=generations, seed=turn).mean)

    return Trial(run, lambda mean: float(test(mean)))
