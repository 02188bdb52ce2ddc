"""The clips in a job's input directory, and notices about the footage in it that the job ignores."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

from vinpaint.config.declarations import Role
from vinpaint.config.options import JobOptions
from vinpaint.config.paths import list_paths
from vinpaint.config.values import is_directory_output
from vinpaint.errors import InputError
from vinpaint.execution.batch.receipts import SUMMARY_RECEIPT_NAME, Receipt
from vinpaint.execution.discovery import format_ignored
from vinpaint.execution.records import is_unedited_output, matches_file_fingerprints, read_sources
from vinpaint.execution.scanning import MIN_SEQUENCE_FRAMES, VIDEO_SUFFIXES, Scanner, ScanResult
from vinpaint.utils.files import STATE_DIRECTORY

_IN_OUTPUT_PATH = "in an output's path, but not as vinpaint wrote it"
_IN_MASK_DIRECTORY = "in a directory of masks or plates, but matched to no clip"


class InputDirectory:
    """A scan of `source` that excludes the paths in `options`, and earlier outputs of the clips in `source`.

    Raises:
        InputError: If `source` holds no clip.
    """

    def __init__(self, source: Path, options: JobOptions, output_roots: Collection[Path]) -> None:
        self._root = source.resolve()
        self._inputs = {path.resolve() for path in list_paths(options, Role.INPUT | Role.MODEL)}
        self._outputs = {path.resolve() for path in (*output_roots, *list_paths(options, Role.OUTPUT))}
        scanner = Scanner(self._inputs, self._outputs, self._is_earlier_output)
        has_file_output = options.output is not None and not is_directory_output(options.output)
        self.scan_result = scanner.scan(source, MIN_SEQUENCE_FRAMES) if has_file_output else scanner.scan(source)
        if not self.scan_result.clips:
            notices = self.list_notices(())
            raise InputError("; ".join([f"{source} has no videos and no images", *notices]))

    def list_notices(self, used_inputs: Iterable[Path]) -> list[str]:
        """Return notices that name all footage except the clips, `used_inputs` and this job's unedited outputs."""
        used_paths = {path.resolve() for path in used_inputs}
        result = ScanResult()
        result.merge(self.scan_result)
        for path in self.scan_result.excluded:
            if path.resolve() in self._outputs:
                clips = [clip for clip in _find_clips(path) if not self._is_unedited_output(clip)]
                result.ignored[_IN_OUTPUT_PATH] += clips
            elif path.is_dir():
                clips = [clip for clip in _find_clips(path) if clip != path and clip.resolve() not in used_paths]
                result.ignored[_IN_MASK_DIRECTORY] += clips
        return format_ignored(result)

    def _is_earlier_output(self, clip: Path) -> bool:
        """Return whether `clip` is an unedited output whose sources are in the input directory.

        An output whose sources are elsewhere is a clip, so that one batch's output can be the next batch's input.
        """
        if sources := read_sources(clip):
            return all(source.is_relative_to(self._root) for source in sources) and is_unedited_output(clip)
        return self._matches_receipt(clip)

    def _is_unedited_output(self, clip: Path) -> bool:
        return is_unedited_output(clip) or self._matches_receipt(clip)

    def _matches_receipt(self, clip: Path) -> bool:
        return matches_file_fingerprints(clip.resolve(), self._receipt_fingerprints.get(clip.resolve(), ()))

    @cached_property
    def _receipt_fingerprints(self) -> dict[Path, list[tuple[Path, str]]]:
        """The files and fingerprints of each output, for outputs that have a receipt and no record.

        A receipt does not name its clip, so only batches that wrote below the input or in this job's outputs count.
        """
        summary_receipts = self._root.glob(f"*/**/{STATE_DIRECTORY}/{SUMMARY_RECEIPT_NAME}")
        nested_output_roots = {path.parents[1] for path in summary_receipts}
        fingerprints = defaultdict(list)
        for directory in nested_output_roots | (self._outputs - {self._root, *self._root.parents}):
            for path in directory.glob(f"**/{STATE_DIRECTORY}/*.receipt"):
                for file, fingerprint in Receipt(path, fingerprint="", outputs=[], overwrite=False).list_files():
                    fingerprints[file].append((file, fingerprint))
                    fingerprints[file.parent].append((file, fingerprint))
        return fingerprints


def _find_clips(path: Path) -> list[Path]:
    if path.is_dir():
        return Scanner().scan(path).clips
    return [path] if path.suffix.lower() in VIDEO_SUFFIXES else []
