"""Lookup of a model's files on disk, in the Hugging Face cache or on the hub, in that order."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vinpaint.errors import InputError, summarize_exception

SAM_REPOSITORY = "facebook/sam2.1-hiera-tiny"
VGG16_REPOSITORY = "timm/vgg16.tv_in1k"
PINNED_REVISIONS = {
    SAM_REPOSITORY: "de431c4043854a71d8101e17995dfe596bf101a5",
    VGG16_REPOSITORY: "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}

_MAX_RESPONSE_TIMEOUT_SECONDS = 60
"""Caps HF_HUB_ETAG_TIMEOUT, which is 10 unless the user sets it."""
_DOWNLOAD_LOCK_TIMEOUT_SECONDS = 600
_MIN_ANNOUNCED_BYTES = 10**6
"""Smaller downloads are not logged."""
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(.+))?")
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin")
_WEIGHTS_FILENAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)

_log = logging.getLogger("vinpaint")


def locate_file(source: str) -> Path:
    """Return the path of `source`: a file, `OWNER/MODEL` or `OWNER/MODEL:FILE`."""
    path = Path(source).expanduser()
    if path.is_file():
        return path
    match = _HUB_NAME.fullmatch(source)
    if path.is_dir() or not match or match[1].endswith(_FILE_SUFFIXES):
        raise InputError("there is no such file")
    return _fetch_file(match[1], [match[2] or "model.safetensors"], PINNED_REVISIONS.get(match[1]))


def locate_model_directory(source: str, processor_filenames: Sequence[str] = ()) -> Path:
    """Return a directory with the configuration and weights of `source`: a directory or `OWNER/MODEL`.

    One of `processor_filenames` is fetched too. All files come from one commit.
    """
    path = Path(source).expanduser()
    if path.is_dir():
        return path
    match = _HUB_NAME.fullmatch(source)
    if not match or match[2]:
        raise InputError("it is neither a directory nor a Hugging Face name of the form OWNER/MODEL")
    snapshot_directory = _fetch_file(source, ["config.json"], PINNED_REVISIONS.get(source)).parent
    commit_hash = snapshot_directory.name
    if processor_filenames:
        _fetch_file(source, processor_filenames, commit_hash)
    weights_path = _fetch_file(source, _WEIGHTS_FILENAMES, commit_hash)
    if weights_path.suffix == ".json":
        for shard_filename in sorted(set(json.loads(weights_path.read_bytes())["weight_map"].values())):
            _fetch_file(source, [shard_filename], commit_hash)
    return snapshot_directory


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Turn off Transformers' progress bars, and its warnings about a model's published configuration."""
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def load_pretrained(model_class: Any, directory: Path, **options: Any) -> Any:
    """Load a Transformers model from `directory` in float32, with no request, remote code or untrained tensor."""
    model, loading_info = model_class.from_pretrained(
        directory, dtype="float32", local_files_only=True, trust_remote_code=False, output_loading_info=True, **options
    )
    if missing_keys := loading_info["missing_keys"]:
        raise InputError(f"its weights lack {len(missing_keys)} of the model's tensors, such as {min(missing_keys)}")
    return model.eval()


def _fetch_file(repository: str, filenames: Sequence[str], revision: str | None) -> Path:
    """Return the path of the first of `filenames` that is cached or, if none is, that the hub has."""
    from huggingface_hub import errors, try_to_load_from_cache

    for filename in filenames:
        if isinstance(cached_path := try_to_load_from_cache(repository, filename, revision=revision), str):
            return Path(cached_path)
    for filename in filenames:
        try:
            return _download_file(repository, filename, revision)
        except errors.RemoteEntryNotFoundError:
            continue
        except InputError:
            raise
        except Exception as error:  # The hub client, its HTTP client and hf_xet each raise their own classes.
            raise InputError(f"{filename} is not cached, and {_describe_download_error(error)}") from error
    raise InputError(f"its repository on Hugging Face has no {filenames[0]}")


def _download_file(repository: str, filename: str, revision: str | None) -> Path:
    import huggingface_hub
    from huggingface_hub import constants

    # The constant overrides hf_hub_download's argument, and some proxies' recommended value overflows a socket poll.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_RESPONSE_TIMEOUT_SECONDS)
    # On its own, hf_hub_download retries an unresponsive hub for six minutes.
    url = huggingface_hub.hf_hub_url(repository, filename, revision=revision)
    size_bytes = huggingface_hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).size or 0
    with _lock_repository(repository), huggingface_hub.utils.disable_progress_bars():
        if size_bytes >= _MIN_ANNOUNCED_BYTES:
            _log.info("downloading %s of %s (%.0f MB), once", filename, repository, size_bytes / 1e6)
        return Path(huggingface_hub.hf_hub_download(repository, filename, revision=revision))


@contextmanager
def _lock_repository(repository: str) -> Iterator[None]:
    """Wait for another job's download with a message and a timeout. The hub client's own lock has neither."""
    from huggingface_hub import constants

    lock = FileLock(Path(constants.HF_HUB_CACHE, ".locks", f"vinpaint--{repository.replace('/', '--')}.lock"))
    try:
        acquired = lock.acquire(blocking=False)
    except Timeout:
        _log.warning("waiting for another job that is downloading %s", repository)
        acquired = lock.acquire(timeout=_DOWNLOAD_LOCK_TIMEOUT_SECONDS)
    with acquired:
        yield


def _describe_download_error(error: Exception) -> str:
    import httpx2
    from huggingface_hub import constants, errors

    match error:
        case errors.OfflineModeIsEnabled():
            return "HF_HUB_OFFLINE forbids downloading it"
        case Timeout():
            return f"another job has not finished downloading it after {_DOWNLOAD_LOCK_TIMEOUT_SECONDS} s"
        case httpx2.TimeoutException():
            return f"the request to {constants.ENDPOINT} timed out"
        case errors.HfHubHTTPError():
            status_code = error.response.status_code
            is_refusal = status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
            advice = ": check the name, and log in with `hf auth login` if the model is private or gated" * is_refusal
            return f"{constants.ENDPOINT} answered with HTTP status {status_code}{advice}"
        case OSError(errno=int()):
            return f"it cannot be written to {constants.HF_HUB_CACHE}: {error.strerror}"
        case _:
            return f"the download from {constants.ENDPOINT} failed: {summarize_exception(error)}"
