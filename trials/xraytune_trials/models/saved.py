"""A trained model as one safetensors file that describes itself."""

import json
from dataclasses import dataclass

import numpy as np
import safetensors
import safetensors.numpy
from torch import Tensor

from xraytune_trials.description import DatasetInfo
from xraytune_trials.errors import InputError
from xraytune_trials.files import Place, borrowed, write_atomically
from xraytune_trials.models.parts import Classifier
from xraytune_trials.models.registry import build_untrained
from xraytune_trials.settings import TrialSettings
from xraytune_trials.trust import require_trust

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SavedModel:
    model: Classifier
    classes: list[str]
    stored_size: int  # images were first brought to this size, then to the encoder's
    channels: int


def save_tensors(file: Place, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    # NumPy reorders them: torch would start a second thread pool in a background thread, after
    # which OpenMP thinks the machine crowded and training on a CPU slows by half.
    plain = {name: np.asarray(t.numpy(force=True), order="C") for name, t in tensors.items()}
    stamped = {"format_version": str(FORMAT_VERSION), **metadata}
    write_atomically(file, safetensors.numpy.save(plain, stamped))


def load_tensors(file: Place) -> tuple[dict[str, Tensor], dict[str, str]]:
    with borrowed(file) as path, safetensors.safe_open(path, "pt") as content:
        metadata, names = content.metadata(), content.keys()
        if int(metadata["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{file} was written by a newer xraytune. Upgrade xraytune.")
        return {name: content.get_tensor(name) for name in names}, metadata


def save_model(file: Place, model: Classifier, settings: TrialSettings, data: DatasetInfo) -> None:
    description = {
        "settings": settings.flat() | {"train.image_size": model.encoder.size},
        "classes": data.classes,
        "stored_size": data.height,
        "channels": data.channels,
        "preprocessing": data.preprocessing,
    }
    save_tensors(file, model.state_dict(), {"description": json.dumps(description)})


def load_model(file: Place) -> SavedModel:
    tensors, metadata = load_tensors(file)
    about = json.loads(metadata["description"])
    settings = TrialSettings.from_flat(about["settings"])
    require_trust(settings.model.kind)
    model = build_untrained(settings, len(about["classes"]))
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(
            f"{file} does not fit the network that {settings.model.backbone} now builds. "
            "Go back to the code that it was trained with."
        ) from error
    return SavedModel(model, about["classes"], about["stored_size"], about["channels"])
