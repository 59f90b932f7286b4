from nnctl.data.dataset import Dataset
from nnctl.model.trained import Model
from nnctl.nn.optimizers import Descent, Lbfgs
from nnctl.system.ranks import ALONE, World
from nnctl.training.descent import DescentTrainer
from nnctl.training.loop import Trainer


def trainer_for(model: Model, dataset: Dataset, world: World = ALONE) -> Trainer:
    optimizer = model.experiment.optimizer
    if isinstance(optimizer, Descent):
        return DescentTrainer(model, dataset, world, optimizer)
    from nnctl.training.lbfgs import LbfgsTrainer  # SciPy is slow to import

    assert isinstance(optimizer, Lbfgs)
    return LbfgsTrainer(model, dataset, world, optimizer)
