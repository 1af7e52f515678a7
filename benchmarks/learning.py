"""Whether noise of low rank learns as well in a generation as dense noise does, on small sizes of the four networks."""

import sys
from functools import partial

import evojax_es as es
from benchmarks import models, networks, report

GENERATIONS, SEEDS = 100, 10
MODELS = {
    "MLP": partial(models.mlp, width=32),
    "CNN": partial(models.cnn, width=4),
    "LSTM": partial(models.lstm, width=24),
    "Transformer": partial(models.transformer, width=16),
}
CONTENDERS = {
    "`LowRankES`": partial(networks.ours, es.LowRankES),
    "`OpenES`": partial(networks.ours, es.OpenES),
    "evosax": networks.evosax,
}


def row(name):
    model, cells = MODELS[name](), []
    for make_trial in CONTENDERS.values():
        trial = make_trial(MODELS[name], GENERATIONS)
        cells.append(report.with_interval([trial.judge(trial.run(seed)) for seed in range(SEEDS)], digits=3))
    print(name, *cells, file=sys.stderr)
    return [networks.title(name, model), f"{networks.tester(model)(model.init()):.3f}", *cells]


def table():
    return report.markdown(["Model, parameters", "At the start", *CONTENDERS], list(map(row, MODELS)))
