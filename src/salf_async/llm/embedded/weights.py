"""Resolve a model name to a local GGUF file, downloading and converting it if necessary."""

import errno
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from salf_async.errors import InputError, SalfError, import_object
from salf_async.hashing import compute_digest
from salf_async.storage.atomic_files import write_atomically

_HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(/(?P<file>.+\.gguf)|:(?P<quant>\w+))?", re.I)
_SHARD_SUFFIX = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_MODEL_NAME_REMEDY = (
    "Name a .gguf file, a Hugging Face GGUF (owner/repo:Q4_K_M or owner/repo/file.gguf), "
    "or a Llama-architecture repository such as HuggingFaceTB/SmolLM2-360M-Instruct."
)


def resolve_model_path(
    model: str, cache_directory: Path, print_message: Callable[[str], None]
) -> Path:
    """Return the path of the GGUF file of `model`. Only its first use contacts the hub.

    Args:
        model: A local path, `owner/repo`, `owner/repo:QUANTIZATION` or `owner/repo/file.gguf`.
        cache_directory: The directory for downloaded models.
        print_message: Receives a message when a download starts.

    Raises:
        InputError: `model` names no usable model.
        SalfError: The hub is unreachable.
    """
    local_path = Path(model).expanduser()
    if local_path.is_file():
        with local_path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise InputError(f"{model} is not a GGUF file. {_MODEL_NAME_REMEDY}")
        return local_path.resolve()
    hub_name = _HUB_NAME.fullmatch(model)
    if hub_name is None or hub_name["repo"].endswith(".gguf"):
        raise InputError(f"The embedded model '{model}' is not a local file. {_MODEL_NAME_REMEDY}")
    directory_name = f"{hub_name['repo'].replace('/', '--')}-{compute_digest(model)[:8]}"
    directory = cache_directory / "models" / directory_name
    if not _list_gguf_files(directory):
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{directory}.lock"):
            if not _list_gguf_files(directory):  # another process may have fetched it meanwhile
                _download_model(hub_name, directory, print_message)
    return _list_gguf_files(directory)[0].resolve()


def _list_gguf_files(directory: Path) -> list[Path]:
    """Return the files sorted, since llama.cpp opens a sharded model by its first shard."""
    return sorted(directory.glob("*.gguf"))


def _download_model(
    hub_name: re.Match[str], directory: Path, print_message: Callable[[str], None]
) -> None:
    hub, repo = import_object("huggingface_hub"), hub_name["repo"]
    files: list[str] = _call_hub(hub_name.string, lambda: hub.list_repo_files(repo))
    with write_atomically(directory) as temporary_directory:
        download_directory = temporary_directory / "sources"

        def download_files(selected_files: list[str]) -> list[Path]:
            def download_file(file: str) -> Path:
                return Path(hub.hf_hub_download(repo, file, local_dir=download_directory))

            with hub.utils.disable_progress_bars():
                return [
                    _call_hub(hub_name.string, partial(download_file, file))
                    for file in selected_files
                ]

        tensor_files = [
            file for file in files if re.fullmatch(r"model[\d\-of]*\.safetensors", file)
        ]
        if hub_name["file"] or hub_name["quant"] or not tensor_files:
            shards = select_gguf_shards(files, hub_name["file"], hub_name["quant"], repo)
            print_message(f"Downloading {repo}/{shards[0]}, once.")
            for shard in download_files(shards):
                shard.rename(temporary_directory / shard.name)
        else:
            conversion = import_object("salf_async.llm.embedded.gguf_conversion")
            download_files([file for file in conversion.METADATA_FILES if file in files])
            # An unsupported model is rejected before the large download.
            metadata = conversion.read_model_metadata(download_directory, repo)
            print_message(f"Downloading {repo} and converting it to Q8_0, once.")
            conversion.convert_to_gguf(
                metadata, download_files(tensor_files), temporary_directory / "model-q8_0.gguf"
            )
        shutil.rmtree(download_directory)


def select_gguf_shards(
    files: list[str], file: str | None, quantization: str | None, repo: str
) -> list[str]:
    """Return the sorted shards of the one GGUF model that a name selects.

    Args:
        files: The paths in the repository.
        file: The path of any shard of the model, or None.
        quantization: A suffix such as "Q4_K_M", which applies if `file` is None.
        repo: The repository's name, for error messages.

    Raises:
        InputError: No model matches, or several do.
    """
    models: dict[str, list[str]] = {}
    for path in sorted(files):
        if path.endswith(".gguf") and "mmproj" not in path:
            models.setdefault(_SHARD_SUFFIX.sub("", path), []).append(path)
    if not models:
        raise InputError(
            f"{repo} contains no GGUF file and no usable safetensors. {_MODEL_NAME_REMEDY}"
        )
    matches = list(models)
    if file:
        matches = [model for model in models if model == _SHARD_SUFFIX.sub("", file)]
    elif quantization:
        matches = [
            model for model in models if re.search(rf"(^|[-._/]){quantization}\.gguf$", model, re.I)
        ]
    if len(matches) != 1:
        choices = ", ".join(matches or models)
        raise InputError(f"Name one model of {repo}, as {repo}/FILE. Its files are: {choices}.")
    return models[matches[0]]


def _call_hub(model: str, function: Callable[[], Any]) -> Any:
    try:
        return function()
    except Exception as error:  # the hub's client propagates its HTTP library's exceptions
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES, errno.EROFS):
            raise
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or type(error).__name__ == "HFValidationError":
            raise InputError(
                f"The embedded model '{model}' is neither a local file nor available on Hugging "
                "Face. Check the name; for a gated or private model, set HF_TOKEN."
            ) from None
        raise SalfError(
            f"Cannot reach Hugging Face to download {model} ({status or type(error).__name__}). "
            "Check the network, set HF_ENDPOINT to a mirror, or set model.name to a .gguf file."
        ) from None
