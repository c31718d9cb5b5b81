"""`train`: from labelled datasets to one weights file."""

import copy
import itertools
import logging
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from dronedet.evaluation.predict import predict_images
from dronedet.imagery.exif import read_metadata
from dronedet.imagery.pixels import resize_pixels
from dronedet.imagery.thermal import is_thermal
from dronedet.models.build import build_network, load_network, save_network, transfer_weights
from dronedet.models.metadata import Label, ModelInfo, Sensor, get_crop_class_names
from dronedet.models.network import Network
from dronedet.models.presets import DEFAULT_PRESET, Architecture, get_preset
from dronedet.models.prune import get_pruned_settings, prune_network
from dronedet.models.weights import WEIGHTS_SUFFIX, read_model_info, resolve_weights_path
from dronedet.runtimes.devices import select_device
from dronedet.runtimes.pytorch import TorchRuntime
from dronedet.tiling.planner import TilePlanner
from dronedet.training.checkpoint import Checkpoint
from dronedet.training.data.crop_sampler import CropSampler
from dronedet.training.data.frame_sampler import FrameSampler
from dronedet.training.data.loading import TrainingData, load_training_data
from dronedet.training.data.samples import Sampler
from dronedet.training.distributed import DistributedContext, join_process_group
from dronedet.training.finalisation import finalise_model
from dronedet.training.fingerprint import compute_fingerprint, compute_recipe_digest
from dronedet.training.plots import write_curves, write_sample_sheet
from dronedet.training.recipe import Recipe
from dronedet.training.recipe_files import build_recipe, read_recipe
from dronedet.training.trainer import Trainer
from dronedet.utils.arguments import NUMBERS, PATH, PATHS, check_arguments
from dronedet.utils.errors import FileError
from dronedet.utils.files import StrPath, check_writable, lock_output, to_paths

log = logging.getLogger(__name__)
_FINE_TUNING_LEARNING_RATE = 3e-4
_PRUNING_CROP_COUNT = 96
_PRUNING_CROP_SIZE_PX = 192
_ZOOM_CROP_ANCHOR_SIZES_PX = (160, 280)


@check_arguments(data=PATHS, gsd=NUMBERS, weights=PATH)
def train(
    data: StrPath | Iterable[StrPath],
    output: StrPath = f"model{WEIGHTS_SUFFIX}",
    *,
    model: str | None = None,
    weights: StrPath | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    gsd: float | Sequence[float] | None = None,
    seed: int | None = None,
    architecture: dict[str, object] | None = None,
    zoom: str | None = None,
    images: StrPath | None = None,
    label: str | None = None,
    object_size: float | None = None,
    labelled_area: StrPath | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = False,
) -> ModelInfo:
    """Train a detector, write its weights file, and return the file's metadata.

    The same call resumes from the checkpoint that an interrupted one left beside `output`.

    Args:
        data: Labelled datasets, reviewed runs, or one recipe, whose settings the arguments replace.
        output: The weights file to write.
        model: The preset to start from an ImageNet backbone.
        weights: A bundled model or weights file to start from instead.
        minutes: How long to train; 10 if neither this nor `steps` is given.
        steps: How many batches to train on.
        gsd: Centimetres of ground per pixel: one value, or one for each dataset.
        seed: The seed of every random choice.
        architecture: Changes to the preset's settings, such as {"msfem": False}.
        zoom: Also learn to choose crops by this method: cascade, density or cluster.
        images: The orthomosaic or the directory of images, if it is not beside the labels.
        label: The label of shapes that have none.
        object_size: The length in metres of an object that is marked by a point.
        labelled_area: A vector file with the ground that was labelled in full.
        device: auto, cpu, cuda, cuda:N or mps.
        overwrite: Replace `output`, and any checkpoint of a different run.
        progress: Show a progress bar on standard error.
    """
    recipe = build_recipe(
        to_paths(data),
        gsd=gsd,
        dataset_overrides={
            "imagery": str(images) if images else None,
            "labelled_area": str(labelled_area) if labelled_area else None,
            "label": label,
            "object_size": object_size,
        },
        model=model,
        weights=None if weights is None else str(weights),
        minutes=minutes,
        steps=steps,
        seed=seed,
        architecture=architecture,
        zoom=zoom.lower() if zoom else None,
    )
    path = Path(output)
    if path.is_dir():
        example = path / f"model{WEIGHTS_SUFFIX}"
        raise FileError(path, f"a directory; name the weights file, such as {example}")
    if path.exists() and not overwrite:
        raise FileError(path, "it already exists; choose another -o, or use --overwrite")
    selection = select_device(device)
    if selection.advice:
        log.warning(selection.advice)
    with join_process_group(selection.device) as context, ExitStack() as stack:
        if context.is_main_process:
            check_writable(path)
            stack.enter_context(lock_output(path.with_name(f".{path.name}.lock"), path))
        options = _RunOptions(
            context=context, overwrite=overwrite, progress=progress and context.is_main_process
        )
        return _run_recipe(recipe, path, options)


@dataclass(frozen=True, kw_only=True)
class _RunOptions:
    context: DistributedContext
    overwrite: bool
    progress: bool


def _run_recipe(recipe: Recipe, path: Path, options: _RunOptions) -> ModelInfo:
    context = options.context
    device = str(context.device)
    initial_path = _prepare_initial_weights(recipe, path, options)
    initial_info = read_model_info(initial_path) if initial_path else None
    architecture = initial_info.architecture if initial_info else _get_architecture(recipe)
    inherited_labels = _get_inherited_labels(recipe, initial_info)
    data = load_training_data(recipe.datasets, inherited_labels)
    if not recipe.sensor:
        recipe = replace(recipe, sensor=initial_info.sensor if initial_info else _get_sensor(data))
    checkpoint = Checkpoint(
        path=path.with_name(f"{path.name}.checkpoint"),
        fingerprint=compute_fingerprint(recipe, data, initial_path),
    )
    if options.overwrite and context.is_main_process and not checkpoint.matches_fingerprint():
        checkpoint.path.unlink(missing_ok=True)

    initial_detector = None
    if initial_path and initial_info and inherited_labels:
        initial_network = load_network(initial_path)
        initial_detector = TorchRuntime(initial_path.stem, initial_info, initial_network, device)
        data = _fit_point_annotations(data, initial_detector, progress=options.progress)
    if initial_path:
        recipe = replace(recipe, learning_rate=recipe.learning_rate or _FINE_TUNING_LEARNING_RATE)
    sampler = (FrameSampler if recipe.frames else CropSampler)(data, recipe, architecture)
    if context.is_main_process:
        write_sample_sheet(path.with_name(f"{path.stem}.samples.jpg"), sampler)
    process_note = f", in {context.world_size} processes" if context.world_size > 1 else ""
    log.info("Training on %s%s", device, process_note)

    is_resuming = checkpoint.path.exists()
    network = _create_network(architecture, sampler, initial_path, is_resuming=is_resuming)
    initial_state = None
    if recipe.is_fine_tuning and inherited_labels and recipe.initial_weights_fraction:
        initial_state = copy.deepcopy(network.state_dict())
    state = Trainer(network, sampler, context, checkpoint).fit_network(progress=options.progress)
    info = _create_model_info(network, sampler, initial_info, state.step)
    if not context.is_main_process:
        return info

    model = finalise_model(
        network,
        info,
        sampler,
        step_count=state.step,
        initial_detector=initial_detector,
        initial_state=initial_state,
        device=device,
        progress=options.progress,
    )
    write_curves(path.with_name(f"{path.stem}.curves.png"), state, model.matches_by_caption)
    save_network(path, model.info, network)
    checkpoint.path.unlink()
    return model.info


def _prepare_initial_weights(recipe: Recipe, path: Path, options: _RunOptions) -> Path | None:
    """Return the weights to start from. A recipe's are trained first, beside the output."""
    if not recipe.weights:
        return None
    initial_recipe = read_recipe(Path(recipe.weights))
    if not initial_recipe:
        return resolve_weights_path(recipe.weights)
    chain = [initial_recipe]
    while chain[-1].weights and (ancestor := read_recipe(Path(chain[-1].weights))):
        if ancestor in chain:
            raise FileError(recipe.weights, "its weights form a cycle of recipes")
        chain.append(ancestor)
    initial_path = path.with_name(f"{path.name}.start-{compute_recipe_digest(initial_recipe)}")
    if not options.context.broadcast_value(initial_path.exists()):
        log.info("First training %s", recipe.weights)
        _run_recipe(initial_recipe, initial_path, options)
    options.context.wait_for_processes()
    return initial_path


def _get_architecture(recipe: Recipe) -> Architecture:
    """Return the overridden preset. A zoom crop class needs anchors larger than any object."""
    architecture = get_preset(recipe.model or DEFAULT_PRESET, recipe.architecture)
    has_crop_class = bool(get_crop_class_names(recipe.zoom))
    if has_crop_class and architecture.kind == "rcnn" and len(architecture.levels) == 1:
        sizes = architecture.anchor_sizes
        larger_sizes = (size for size in _ZOOM_CROP_ANCHOR_SIZES_PX if size > max(sizes))
        return replace(architecture, anchor_sizes=(*sizes, *larger_sizes))
    return architecture


def _get_inherited_labels(recipe: Recipe, initial_info: ModelInfo | None) -> Sequence[Label]:
    return initial_info.labels if initial_info and recipe.inherits_labels else ()


def _get_sensor(data: TrainingData) -> Sensor:
    image = data.datasets[0].train_images[0]
    with image.open_source() as source:
        return "thermal" if is_thermal(source, read_metadata(image.path)) else "colour"


def _fit_point_annotations(
    data: TrainingData, detector: TorchRuntime, *, progress: bool
) -> TrainingData:
    """Give objects that are marked by points the boxes that the initial model detects there."""
    planner = TilePlanner(detector, every_pixel=True)
    datasets = []
    for dataset in data.datasets:
        point_images = [image for image in dataset.train_images if len(image.points)]
        predictions = predict_images(point_images, planner, progress=progress)
        fitted_images = dict(zip(point_images, (image for image, _ in predictions), strict=True))
        images = tuple(fitted_images.get(image, image) for image in dataset.train_images)
        datasets.append(replace(dataset, train_images=images))
    return replace(data, datasets=tuple(datasets))


def _create_network(
    architecture: Architecture, sampler: Sampler, initial_path: Path | None, *, is_resuming: bool
) -> Network:
    """Return the initial network. When resuming, the checkpoint supplies the weights instead."""
    recipe = sampler.recipe
    label_names = sampler.data.label_names
    torch.manual_seed(recipe.seed)
    network = build_network(architecture, len(label_names), recipe.zoom)
    if initial_path:
        transfer_weights(network, label_names + get_crop_class_names(recipe.zoom), initial_path)
    elif not is_resuming:
        network.load_imagenet_weights()
    if not recipe.prune:
        return network
    pruned_architecture = get_pruned_settings(architecture, recipe.prune)
    pruned_network = build_network(pruned_architecture, len(label_names), recipe.zoom)
    if not is_resuming:
        size = _PRUNING_CROP_SIZE_PX
        samples = itertools.islice(sampler.iter_samples(), _PRUNING_CROP_COUNT)
        crops = [resize_pixels(sample.pixels[:size, :size], (size, size)) for sample in samples]
        prune_network(network, pruned_network, torch.from_numpy(np.stack(crops)))
    return pruned_network


def _create_model_info(
    network: Network, sampler: Sampler, initial_info: ModelInfo | None, step_count: int
) -> ModelInfo:
    """Return the trained network's metadata, before calibration."""
    recipe = sampler.recipe
    credits = [d.credit or Path(d.path).absolute().name for d in recipe.datasets]
    info = ModelInfo(
        preset=recipe.model or DEFAULT_PRESET,
        architecture=network.settings,
        labels=_create_labels(sampler, _get_inherited_labels(recipe, initial_info)),
        training_data=tuple(dict.fromkeys(credits)),
        licence=recipe.licence or "unspecified",
        steps=step_count,
        zoom=recipe.zoom,
        framing=recipe.frames.framing if recipe.frames else None,
        sensor=recipe.sensor or "colour",
    )
    if not initial_info:
        return info
    return replace(
        info,
        preset=initial_info.preset,
        training_data=tuple(dict.fromkeys([*initial_info.training_data, *credits])),
        licence=recipe.licence or initial_info.licence,
        steps=initial_info.steps + step_count,
    )


def _create_labels(sampler: Sampler, inherited_labels: Sequence[Label]) -> tuple[Label, ...]:
    """Return the labels with the sizes just trained on. Inherited ones lose their old scores."""
    labels_by_name = {
        label.name: replace(label, scores={}, initial_scores={}, prefilter_threshold=None)
        for label in inherited_labels
    }
    label_names = sampler.data.label_names
    for index, sizes in sampler.object_sizes.items():
        name = label_names[index]
        label = labels_by_name.get(name, Label(name=name, pixels=sizes.pixels))
        metres = sizes.metres or label.metres
        labels_by_name[name] = replace(label, pixels=sizes.pixels, metres=metres)
    return tuple(labels_by_name[name] for name in label_names)
