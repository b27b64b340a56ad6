"""Training of a network, a kernel and the noise together, on minibatches by AdamW."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gaussure._core.checkpoints import Entry
from gaussure._core.data import Data, Rows
from gaussure._core.devices import keep_freed_memory
from gaussure._core.errors import GaussureError
from gaussure._core.parameters import V, parameters_of
from gaussure._core.processes import ProcessGroup
from gaussure._core.run import Run
from gaussure._core.vector import ParameterVector
from gaussure._inference.specification import Training
from gaussure.kernels import Deep, Kernel
from gaussure.kernels._network import Perceptron
from gaussure.methods._base import ROUND, MethodTraits

LEARNING_RATE = 0.018
_EPOCHS = 50
_WARM_UP = 0.4  # A short one lets the embedding collapse before a weak signal is found.
_HYPER_RATE = 2.0  # Log hyperparameters have further to go than weights.
_DECAY = 2.0
_CHECKS = 10
_PREPARED_CELLS = 2**24
_LEAST_SPREAD = 2000  # steps


class Schedule(NamedTuple):
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float

    @classmethod
    def of(cls, training: Training, rows: int, epochs: int) -> "Schedule":
        """Batches of 512 rows; past 65,536 rows, fewer epochs of larger batches."""
        excess = max(rows / 2**16, 1.0) ** 0.5
        usual = 256 if rows < 8192 else 512 * min(2 ** int(math.log2(excess)), 4)
        size = training.batch_size or usual
        size = min(size, rows)
        per_epoch = rows // size
        steps = max(int(epochs * per_epoch / excess), 600)
        if training.epochs:
            steps = training.epochs * per_epoch
        # Decay acts as a prior on the weights, so its share of a step falls with N.
        decay = min(_DECAY / per_epoch, 0.3)
        return cls(steps, size, training.learning_rate or LEARNING_RATE, decay)

    def spread(self, processes: int) -> "Schedule":
        """The same epochs in fewer, larger batches, since a step's fixed cost is not shared."""
        times = max(min(processes, self.steps // _LEAST_SPREAD), 1)
        size, decay = self.batch_size * times, self.weight_decay * times
        return self._replace(steps=self.steps // times, batch_size=size, weight_decay=decay)


class AdamW:
    """Torch's fused operator, called directly.

    `torch.optim.AdamW` takes seconds to import its compiler, and its functional form spends
    twice as long on checks as on a small network's weights.
    """

    def __init__(self, tensors: list[Tensor], decay: float) -> None:
        self.tensors, self.decay = [t.detach() for t in tensors], decay
        self.means, self.squares = ([torch.zeros_like(t) for t in tensors] for _ in range(2))
        device = tensors[0].device if tensors else None
        self.count = torch.zeros((), dtype=torch.float32, device=device)

    @property
    def state(self) -> list[Tensor]:
        return [self.count, *self.means, *self.squares]

    def step(self, gradients: Sequence[Tensor | None], rate: float) -> None:
        rows = zip(self.tensors, gradients, self.means, self.squares, strict=True)
        if live := [(t, _laid_out_as(t, g), m, v) for t, g, m, v in rows if g is not None]:
            tensors, laid_out, means, squares = zip(*live, strict=True)
            torch._fused_adamw_(
                *(tensors, laid_out, means, squares, (), (self.count.add_(1.0),) * len(live)),
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                lr=rate,
                weight_decay=self.decay,
                eps=1e-8,
                maximize=True,
            )


def _laid_out_as(tensor: Tensor, gradient: Tensor) -> Tensor:
    """The fused step reads memory flat, and autograd may return a transposed gradient."""
    same = gradient.stride() == tensor.stride()
    return gradient if same else torch.empty_like(tensor).copy_(gradient)


def trainable(kernel: Kernel) -> list[Tensor]:
    return [p for net in kernel._networks() for p in net.parameters() if p.requires_grad]


def _dense_layers(kernel: Kernel) -> Any:
    """The kernel's network as a `Backprop`, if it is the default one and has no convolutions."""
    network = kernel.network if type(kernel) is Deep and not kernel.image else None
    if type(network) is not Perceptron or not all(p.requires_grad for p in network.parameters()):
        return None
    from gaussure._inference.backprop import Backprop  # Numba takes a while to load.

    gain, *others = (p.detach().numpy().T for p in network.parameters())
    return Backprop(gain, others[::2], others[1::2])


class Stepper:
    """One step of training. The kernel's networks change in place."""

    def __init__(
        self,
        kernel: Kernel,
        parameters: Any,
        objective: Callable[[Any, Rows], Tensor],
        device: torch.device,
        decay: float,
    ) -> None:
        self.processes, self.kernel, self.objective = ProcessGroup(), kernel, objective
        self.parameters = ParameterVector(parameters, device)
        self.trainable = trainable(kernel)
        self.weights = AdamW(self.trainable, decay)
        self.hypers = AdamW([self.parameters.position], decay=0.0)
        self.layers = _dense_layers(kernel) if device.type == "cpu" else None
        keep_freed_memory()

    def prepared(self, rows: Rows) -> Rows:
        """The rows that batches are to come from. Dense layers get theirs scaled in advance."""
        rows = rows if rows.feed is None else rows.feed
        if self.layers is None:
            return rows
        rows = replace(rows, embedding=lambda X: self.kernel._inputs(X).float())  # type: ignore[attr-defined]
        return Rows(rows.all()) if len(rows) * rows.columns <= _PREPARED_CELLS else rows

    def _forward(self, X: Tensor) -> tuple[Tensor, Callable[[Tensor], Sequence[Tensor | None]]]:
        """The embedding as a leaf, which an objective may go back to many times; the way on."""
        if (layers := self.layers) is not None:
            z = layers.forward(X.numpy())
            return torch.from_numpy(z).double().requires_grad_(), lambda adjoint: [
                torch.from_numpy(part.T) for part in layers.backward(adjoint.float().numpy())
            ]
        z = self.kernel._embed(X)
        return z.detach().requires_grad_(z.requires_grad), lambda adjoint: torch.autograd.grad(
            z, self.trainable, adjoint, allow_unused=True
        )

    def __call__(self, batch: Data, rate: float) -> Tensor:
        (latent, backward), count = self._forward(batch.X), float(batch.y.shape[0])
        value = self.objective(self.parameters.live, Rows(Data(latent, *batch[1:])))
        gradients: Sequence[Tensor | None] = [None] * len(self.trainable)
        if latent.grad is not None:
            gradients = backward(latent.grad / count)
        hyper = self.parameters.gradient().div_(count)
        self.processes.average([hyper, *(g for g in gradients if g is not None)])
        self.weights.step(gradients, rate)
        self.hypers.step([hyper], _HYPER_RATE * rate)
        self.parameters.move(self.parameters.position)
        return value

    def state(self, whole: bool) -> list[Tensor]:
        """The tensors that make the model, and if `whole` those of the optimisers too."""
        networks = [t for network in self.kernel._networks() for t in network.state_dict().values()]
        moments = [*self.weights.state, *self.hypers.state]
        return [self.parameters.position, *networks, *moments * whole]

    def keep(self, entry: Entry, name: str, whole: bool) -> None:
        entry |= {f"{name}.{i}": t.detach().clone() for i, t in enumerate(self.state(whole))}

    @torch.no_grad()
    def restore(self, entry: Entry, name: str, whole: bool) -> None:
        for i, tensor in enumerate(self.state(whole)):
            tensor.copy_(entry[f"{name}.{i}"])
        self.parameters.move(self.parameters.position)


def train(
    kernel: Kernel,
    parameters: V,
    objective: Callable[[V, Rows], Tensor],
    traits: MethodTraits,
    rows: Rows,
    training: Training,
    run: Run,
    seed: int,
    check: Callable[[V], None] | None = None,
) -> V:
    """Trains the kernel's networks in place, and calls `check` ten times on the way."""
    if any(weight.ndim == 4 for weight in trainable(kernel)):
        # Convolutions generalise better from many small, gentle steps.
        training = Training(
            training.epochs, training.batch_size or 64, training.learning_rate or 0.005
        )
    training = training._with(batch_size=training.batch_size or traits.batch_size)
    schedule = Schedule.of(training, rows.stands_for or len(rows), traits.epochs or _EPOCHS)
    if traits.brief and not (training.epochs or training.learning_rate):
        count = sum(one.start.numel() for one in parameters_of(parameters) if one.free)
        schedule = schedule._replace(steps=200 + count // 40, learning_rate=3 * LEARNING_RATE)
        if count < 2 * rows.columns > 64:  # A length scale for each of many costly columns.
            schedule = schedule._replace(steps=120, batch_size=min(schedule.batch_size, 64))
    if not training.epochs:
        schedule = schedule._replace(steps=int(schedule.steps * run.effort))
    processes = run.processes
    if not training.batch_size:
        schedule = schedule.spread(processes.size)
    step = Stepper(kernel, parameters, objective, rows.device, schedule.weight_decay)
    entry = run.entry(schedule, step.parameters.values, *step.state(False))
    count, checked = entry["place"].tolist() if "place" in entry else (0, 0)
    processes = step.processes = processes.sharing(
        (schedule, count, "ended" in entry, len(step.parameters))
    )
    batches = _batches(step.prepared(rows), schedule.batch_size, processes, seed, count)
    began, allowed = run.elapsed, max(run.left_to_train, 1e-9)
    done = 1.0 if "ended" in entry else count / schedule.steps
    values: list[Tensor] = []
    with _own_randomness(kernel, rows.device, seed) as random:
        for i in range(1, checked + 1) if check else ():
            if f"check{i}.0" in entry:
                step.restore(entry, f"check{i}", False)
                check(step.parameters.reached())  # type: ignore[misc]
        if count:
            step.restore(entry, "latest", True)
            random.set_state(entry["random"])
        while done < 1:
            if not values:
                _set_mode(kernel, training=True)
            middle = done + 0.5 / schedule.steps
            shape = max(min(middle / _WARM_UP, (1 - middle) / (1 - _WARM_UP)), 0.0)
            values.append(step(next(batches), schedule.learning_rate * shape))
            count += 1
            # Under a time limit the schedule follows the clock, and so still anneals.
            done = min(max(count / schedule.steps, (run.elapsed - began) / allowed), 1.0)
            due = int(done * _CHECKS) > checked
            if due or count % ROUND == 0:
                _set_mode(kernel, training=False)
                processes.average(
                    [b for n in kernel._networks() for b in n.buffers() if b.is_floating_point()]
                )
                loss = -float(torch.stack(values).mean()) / _share(schedule.batch_size, processes)
                if not math.isfinite(loss):
                    raise GaussureError("Training diverged; lower the learning_rate.")
                run.log("Training", count, loss)
                run.show("Training", done)
                values, checked = [], int(done * _CHECKS)
                if due and check:
                    check(step.parameters.reached())
                    if run.checkpoint:
                        step.keep(entry, f"check{checked}", False)
            if run.checkpoint and (done == 1 or (count % ROUND == 0 and not traits.stateful)):
                step.keep(entry, "latest", True)
                entry |= {"place": torch.tensor([count, checked]), "random": random.get_state()}
                entry |= {"ended": torch.ones(())} if done == 1 else {}
                run.mark()
    return step.parameters.reached()


def _share(size: int, processes: ProcessGroup) -> int:
    """The rows of a batch that each process takes. Too few would say little of a GP."""
    return max(size // processes.size, min(size, 256))


def _batches(
    rows: Rows, size: int, processes: ProcessGroup, seed: int, skip: int
) -> Iterator[Data]:
    size = min(_share(size, processes), len(rows))
    return rows.minibatches(size, seed + 7919 * processes.rank, skip)


def _set_mode(kernel: Kernel, training: bool) -> None:
    for network in kernel._networks():
        if any(p.requires_grad for p in network.parameters()):
            network.train(training)


@contextlib.contextmanager
def _own_randomness(kernel: Kernel, device: torch.device, seed: int) -> Iterator[torch.Generator]:
    """Dropout draws on torch's global state: seed it, and put it back afterwards."""
    if not kernel._has_users_network:
        yield torch.Generator()
        return
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        on_gpu = device.type == "cuda"
        yield (
            torch.cuda.default_generators[device.index or 0] if on_gpu else torch.default_generator
        )
