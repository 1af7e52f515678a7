"""One small run, where dispatch or compiling is most of the time: a host objective, and the default's first call."""

from functools import partial

import evojax_es as es
from benchmarks import native
from benchmarks.job import Job, Trial, with_one_seed
from benchmarks.strategies import Work, in_genoxide, our_run, rivals


class OnRastrigin(Work):
    def problem(self):
        return es.problems.rastrigin(self.size)


def our_default(work):
    budget = work.generations * work.algorithm.population_size
    return Trial(lambda turn: float(es.run(work.problem(), seed=turn, evaluations=budget).f), float)


def jobs():
    work = Work(es.CMAES(10), 10, 1000)
    for name, ours, batch in [
        ("`host=True`, a candidate at a time", partial(our_run, work, host=True), False),
        ("`host=True, batched=True`", partial(our_run, work, host=True, batched=True), True),
    ]:
        theirs = partial(in_genoxide, native.cmaes, work, objective=work.in_numpy, batch=batch)
        yield Job("host", name, {"evojax-es": ours, "genoxide": theirs})

    work = OnRastrigin(es.CMAES(10), 10, 10_000)
    restarting = partial(in_genoxide, partial(native.cmaes, restarts="ipop"), work, objective="Rastrigin")
    contenders = {"evojax-es": partial(our_default, work)} | rivals(work) | {"genoxide Cmaes, IPOP": restarting}
    contenders = {name: partial(with_one_seed, one) for name, one in contenders.items()}
    yield Job("first-call", "Rastrigin", contenders, fresh_processes=3, rounds=3)
