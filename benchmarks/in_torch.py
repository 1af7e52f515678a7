"""EvoX and EvoMO, each compiled by torch, on a card if there is one."""

import numpy as np

from benchmarks.job import Trial

try:
    import torch
except ImportError:  # then no job asks for it
    torch = None


def on_the_card():
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")


def stepped(make_workflow, generations, answer, judge):
    """The initial population goes untimed, unlike ours."""
    from evox.core import compile

    on_the_card()
    workflow = make_workflow()
    step = compile(workflow.step)

    def prepare(turn):
        torch.manual_seed(turn)
        workflow.load_state_dict(make_workflow().state_dict())
        workflow.init_step()

    def run(_):
        for _ in range(generations):
            step()
        return answer(workflow.algorithm).cpu().numpy()

    return Trial(run, judge, prepare)


def on_rosenbrock(work):
    """EvoX's namesake of our algorithm, with its own defaults."""
    from evox import algorithms, workflows
    from evox.problems.numerical import Rosenbrock

    kind, space = getattr(algorithms, type(work.algorithm).__name__), work.problem().space

    def workflow():
        bounds = (torch.full((work.size,), float(bound)) for bound in (space.low, space.high))
        return workflows.StdWorkflow(kind(work.algorithm.population, *bounds), Rosenbrock())

    return stepped(workflow, work.generations, lambda algorithm: algorithm.fit.min(), np.median)


def triton_sort():
    from evomo.operators.selection import get_non_dominate_backend

    return get_non_dominate_backend("triton")


def nsga2(library, population, generations, judge):
    """On DTLZ2. EvoMO gets its Triton sort, which its NSGA2 has no option for."""
    if library == "EvoMO":
        from evomo.algorithms import nsga2 as module
        from evomo.problems.numerical import DTLZ2
        from evomo.workflows import UnifiedWorkflow as Workflow

        module.nd_environmental_selection = triton_sort().nd_environmental_selection
    else:
        from evox.algorithms.mo import nsga2 as module
        from evox.problems.numerical import DTLZ2
        from evox.workflows import StdWorkflow as Workflow

    def workflow():
        return Workflow(module.NSGA2(population, 3, torch.zeros(12), torch.ones(12)), DTLZ2(12, 3))

    return stepped(workflow, generations, lambda algorithm: algorithm.fit, judge)


def rank(points, judge):
    """EvoMO's Triton sort, on points that are on the card already."""
    on_the_card()
    ranks = torch.compile(triton_sort().non_dominate_rank)
    return Trial(lambda f: ranks(f).cpu().numpy(), judge, lambda turn: torch.as_tensor(points(turn)))
