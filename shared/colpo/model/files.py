"""Model files: versioned JSON with a checksum. Opening one runs none of its content."""

import json
from functools import cache
from importlib.resources import files
from pathlib import Path

from colpo.domain.errors import ColpoError
from colpo.model.parameters import Parameters, checksum
from colpo.model.predictor import Model

FORMAT = "colpo-model"
VERSION = 1
MAX_FILE_BYTES = 64 * 1024 * 1024


@cache
def bundled_model() -> Model:
    """Trained on the reconstructed cohort, and not clinically validated."""
    return from_json(files("colpo.model").joinpath("data", "bundled.json").read_bytes())


def to_json(model: Model) -> str:
    data = model.parameters.as_data()
    document = {"format": FORMAT, "version": VERSION, "sha256": checksum(data), "model": data}
    return json.dumps(document, separators=(",", ":"), allow_nan=False) + "\n"


def read_model(path: Path) -> Model:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ColpoError(f"{path} is over the {MAX_FILE_BYTES >> 20} MiB that a model file may be")
    return from_json(content, str(path))


def from_json(content: str | bytes, name: str = "the model") -> Model:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        raise ColpoError(f"{name} is not a Colpo model file, or is cut short") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ColpoError(f"{name} is not a Colpo model file")
    if not isinstance(version := document.get("version"), int) or version < 1:
        raise ColpoError(f"{name} names no version of the format: it was changed or damaged")
    if version > VERSION:
        raise ColpoError(f"{name} is in the format of a newer release: upgrade Colpo")
    if checksum(document.get("model")) != document.get("sha256"):
        raise ColpoError(f"{name} does not match its checksum: it was changed or damaged")
    try:
        return Model(Parameters.from_data(document["model"]))
    except KeyError as error:
        raise ColpoError(f"{name} cannot be used: it lacks {error}") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise ColpoError(f"{name} cannot be used: {error}") from None
