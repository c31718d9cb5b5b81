"""Averaging fine-tuned weights with the initial ones, which limits forgetting."""

import copy
import logging
from collections.abc import Callable

from torch import Tensor, nn

from dronedet.training.validation import Validation

log = logging.getLogger(__name__)


def average_with_initial_weights(
    network: nn.Module,
    initial_state: dict[str, Tensor],
    fraction: float,
    max_ap50_loss: float,
    run_validation: Callable[[], Validation],
) -> Validation:
    """Move `network` towards `initial_state` by `fraction`, unless that costs `max_ap50_loss`.

    Returns:
        The validation of the weights that `network` ends with.
    """
    trained_validation = run_validation()
    trained_state = copy.deepcopy(network.state_dict())
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(initial_state[name].to(tensor), fraction)
    averaged_validation = run_validation()
    ap50_loss = max(trained_validation.measure_ap50_losses(averaged_validation), default=0)
    if ap50_loss <= max_ap50_loss:
        return averaged_validation
    log.info("Averaging with the initial weights would lose %.3f AP50, so it is skipped", ap50_loss)
    network.load_state_dict(trained_state)
    return trained_validation
