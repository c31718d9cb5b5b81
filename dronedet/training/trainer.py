"""The training loop and its learning-rate schedule."""

import itertools
import logging
import math
import statistics
import time
from collections.abc import Hashable, Iterator
from contextlib import closing
from dataclasses import replace

import torch

from dronedet.models.network import Network
from dronedet.training.checkpoint import Checkpoint, TrainState
from dronedet.training.data.batches import echo_batches, load_batches
from dronedet.training.data.hard_negatives import HardNegativeMiner
from dronedet.training.data.samples import BatchRequest, Sampler
from dronedet.training.distributed import DistributedContext
from dronedet.training.recipe import Recipe
from dronedet.training.step import StepRunner
from dronedet.utils.errors import InputError
from dronedet.utils.progress import open_progress_bar

log = logging.getLogger(__name__)
CHECKPOINT_INTERVAL_SECONDS = 30.0
DEFAULT_MINUTES = 10.0
# Batches mix unlike datasets, so BatchNorm needs a long average. It starts with a shorter one.
_MIN_BATCH_NORM_MOMENTUM = 0.02
_MIN_CURVE_INTERVAL_STEPS = 5
_CURVE_POINTS_PER_E_FOLD = 200
_SEED_STRIDE = 1_000_003


class Trainer:
    """Trains a network in place, resuming from `checkpoint` if its file exists."""

    def __init__(
        self,
        network: Network,
        sampler: Sampler,
        context: DistributedContext,
        checkpoint: Checkpoint,
    ) -> None:
        self._network = network.move_to(context.device).train()
        self._sampler = sampler
        self._recipe = sampler.recipe
        self._context = context
        self._checkpoint = checkpoint
        self._runner = StepRunner(network, self._recipe, context)
        self._miner = HardNegativeMiner(self._recipe)
        self._batch_norms = [
            module
            for module in network.modules()
            if isinstance(module, torch.nn.BatchNorm2d) and module.training
        ]
        self._state = TrainState()
        self._recent_losses: list[float] = []

    def fit_network(self, *, progress: bool) -> TrainState:
        """Train for the recipe's steps or minutes, and leave a checkpoint of the result."""
        self._restore_checkpoint()
        start_time = time.monotonic() - self._state.seconds
        saved_seconds = self._state.seconds
        loader = load_batches(self._sampler, self._iter_requests(), self._context.device)
        batches = echo_batches(loader) if self._recipe.echoes_batches else loader
        with (
            closing(loader),
            open_progress_bar("Training", 1, visible=progress) as advance,
            # Autotuning convolutions pays only where input shapes recur.
            torch.backends.cudnn.flags(enabled=True, benchmark=not self._recipe.frames),
        ):
            advance(self._get_progress(self._state.step))
            while (fraction := self._get_progress(self._state.step)) < 1:
                learning_rate = self._prepare_step(fraction)
                batch = next(batches)
                result = self._runner.run_step(batch, self._configure_batch_norms())
                self._miner.record_results(batch.origins, result.hardest_negatives)
                seconds = self._context.broadcast_value(time.monotonic() - start_time)
                self._record_step(result.loss, learning_rate, seconds)
                advance(self._get_progress(self._state.step) - fraction, self._describe_state())
                if seconds - saved_seconds >= CHECKPOINT_INTERVAL_SECONDS:
                    self._save_checkpoint()
                    saved_seconds = seconds
                    if not progress and self._context.is_main_process:
                        log.info("Training: %.0f%%, %s", 100 * fraction, self._describe_state())
        self._save_checkpoint()
        return self._state

    def _restore_checkpoint(self) -> None:
        with self._context.broadcast_file(self._checkpoint.path) as path:
            if path:
                checkpoint = replace(self._checkpoint, path=path)
                self._state = checkpoint.restore_state(self._network, self._runner.optimiser)
                log.info("Resuming from step %d of %s", self._state.step, self._checkpoint.path)

    def _save_checkpoint(self) -> None:
        if self._context.is_main_process:
            self._checkpoint.save_state(self._network, self._runner.optimiser, self._state)

    def _get_progress(self, step: int) -> float:
        """Return the completed fraction of the run, from 0 to 1."""
        if self._recipe.steps:
            return min(1.0, step / self._recipe.steps)
        return min(1.0, self._state.seconds / 60 / (self._recipe.minutes or DEFAULT_MINUTES))

    def _is_final_phase(self, step: int) -> bool:
        return self._get_progress(step) > 1 - self._recipe.final_phase_fraction

    def _iter_requests(self) -> Iterator[BatchRequest]:
        steps_per_batch = 2 if self._recipe.echoes_batches else 1
        for step in itertools.count(self._state.step, steps_per_batch):
            yield BatchRequest(
                step=step,
                rank=self._context.rank,
                is_final_phase=self._is_final_phase(step),
                hard_negatives=self._miner.draw_locations(step),
            )

    def _prepare_step(self, fraction: float) -> float:
        """Seed the step and set its learning rate, which is returned."""
        global_step = self._state.step * self._context.world_size + self._context.rank
        torch.manual_seed(self._recipe.seed * _SEED_STRIDE + global_step)
        optimiser = self._runner.optimiser
        factor = get_learning_rate_factor(self._recipe, fraction)
        learning_rate = optimiser.defaults["lr"] * factor
        for group in optimiser.param_groups:
            group["lr"] = learning_rate
        return learning_rate

    def _configure_batch_norms(self) -> Hashable:
        """Set the BatchNorm mode and momentum, and return a value that identifies them."""
        keeps_statistics = self._recipe.is_fine_tuning and not self._recipe.updates_batch_norm
        is_frozen = keeps_statistics or self._is_final_phase(self._state.step)
        momentum = max(_MIN_BATCH_NORM_MOMENTUM, 5 / (self._state.step + 10))
        for batch_norm in self._batch_norms:
            batch_norm.training = not is_frozen
            batch_norm.momentum = momentum
        return None if is_frozen else momentum

    def _record_step(self, loss: float, learning_rate: float, seconds: float) -> None:
        if not math.isfinite(loss):
            raise InputError(
                f"training diverged at step {self._state.step} with a learning rate of "
                f"{learning_rate:.3g}; lower learning_rate"
            )
        self._recent_losses.append(loss)
        step = self._state.step + 1
        curve = self._state.curve
        interval = max(_MIN_CURVE_INTERVAL_STEPS, step // _CURVE_POINTS_PER_E_FOLD)
        if step % interval == 0 or not curve:
            mean_loss = round(statistics.fmean(self._recent_losses), 4)
            curve = (*curve, (step, mean_loss, learning_rate))
            self._recent_losses.clear()
        self._state = TrainState(step=step, seconds=seconds, curve=curve)

    def _describe_state(self) -> str:
        mean_loss = statistics.fmean(loss for _, loss, _ in self._state.curve[-5:])
        return f"step {self._state.step}, loss {mean_loss:.3f}"


def get_learning_rate_factor(recipe: Recipe, fraction: float) -> float:
    """Return the multiple of the peak learning rate after `fraction` of the run.

    A linear warm-up is followed by a tenfold drop at each milestone or, without any, a cosine.
    """
    warm_up_factor = 1.0
    if recipe.warm_up_fraction:
        warm_up_factor = min(1.0, 0.001 + fraction / recipe.warm_up_fraction)
    if recipe.decay_milestones:
        drop_count = sum(fraction >= milestone for milestone in recipe.decay_milestones)
        return warm_up_factor * 0.1**drop_count
    return warm_up_factor * (1 + math.cos(math.pi * fraction)) / 2
