"""Rendering an evaluation report as one self-contained HTML page, with SVG plots and no script."""

import html
import json
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from vinpaint.evaluation.metrics.catalog import HOLE_PREFIX, SCORES, get_metric_name
from vinpaint.evaluation.report import ClipScores, EvaluationReport, drop_missing_values
from vinpaint.evaluation.report_formats import find_failed_cells, format_score, list_score_names, list_table_rows
from vinpaint.evaluation.worst_frames import MAX_ILLUSTRATED_CLIPS, RankedFrame
from vinpaint.utils.text import escape_unprintable

# The size of a plot, the edges of its data area and the offsets of its labels, in SVG units.
_PLOT_WIDTH = 400
_PLOT_HEIGHT = 150
_AREA_LEFT = 62
_AREA_RIGHT = 392
_AREA_TOP = 8
_AREA_BOTTOM = 128
_LABEL_MARGIN = 6
_LABEL_BASELINE_OFFSET = 4

_DOCUMENT_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1400px; margin: 2em auto; padding: 0 1.2em; color: #1c2128 }
h1, h2, li, dd { overflow-wrap: anywhere }
h2 { margin: 1.8em 0 .6em; padding-top: .6em; border-top: 1px solid #d0d7de; font-size: 1.2em }
h3 { margin: 1em 0 .3em; font-size: 1em }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: .87em; font-variant-numeric: tabular-nums }
th, td { padding: .3em .55em; border-bottom: 1px solid #d0d7de; text-align: right; vertical-align: bottom }
th:first-child { text-align: left }
.group { font-weight: 600; background: #f6f8fa }
tbody th { font-weight: inherit; white-space: nowrap }
.failed { color: #b3261e; font-weight: 600 } td.failed { background: #fdecea } .passed { color: #1a7f37 }
.plots, .stills { display: grid; gap: .6em }
.plots { grid-template-columns: repeat(auto-fill, minmax(320px, 1fr)) }
.stills { grid-template-columns: repeat(auto-fit, minmax(220px, 1fr)) }
figure { margin: 0 } figcaption, dt, .note { color: #57606a; font-size: .9em }
img { width: 100%; display: block }
svg text { font-size: 11px; fill: #57606a } path { fill: none }
.grid { stroke: #e3e6ea } .worst { stroke: #b3261e; stroke-dasharray: 2 3 }
.whole { color: #0969da } .hole { color: #bc4c00 }
path.whole, path.hole { stroke: currentColor; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1em 1.2em } dd { margin: 0 }
</style>"""


def render_html_report(report: EvaluationReport, worst_frames: Mapping[str, Sequence[RankedFrame]]) -> str:
    """Return the page. `worst_frames` is keyed by clip name and may omit clips."""
    title = f"vinpaint {report['job']}"
    parts = [_DOCUMENT_HEAD, f"<title>{title}</title></head><body><h1>{title}</h1>"]
    parts += _render_check_summary(report)
    parts += _render_score_table(report)
    parts += [f'<p class="note">Note: {_escape_text(notice)}</p>' for notice in report["notices"]]
    if len(report["clips"]) > MAX_ILLUSTRATED_CLIPS:
        parts.append(
            f'<p class="note">Images are shown for the {MAX_ILLUSTRATED_CLIPS} clips with the worst frames.</p>'
        )
    for clip_index, clip in enumerate(report["clips"]):
        parts += _render_clip_section(clip_index, clip, worst_frames.get(clip["name"], ()))
    parts.append("<h2>Settings</h2><dl>")
    for name, value in {"vinpaint": report["vinpaint"], **report["settings"]}.items():
        if value:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            parts.append(f"<dt>{name}</dt><dd>{_escape_text(text)}</dd>")
    return "\n".join([*parts, "</dl></body></html>\n"])


def render_plot(series: Mapping[str, Sequence[float | None]], marked_indices: Sequence[int]) -> str:
    """Return an SVG plot of the per-frame scores of one metric, with a vertical line at each of `marked_indices`.

    `series` must contain at least one value that is not None.
    """
    measured_values = drop_missing_values(value for values in series.values() for value in values)
    min_value = min(measured_values)
    max_value = max(measured_values)
    first_score_name = next(iter(series))
    last_index = len(series[first_score_name]) - 1

    def map_to_x(frame_index: int) -> float:
        fraction = frame_index / last_index if last_index > 0 else 0.5
        return _AREA_LEFT + (_AREA_RIGHT - _AREA_LEFT) * fraction

    def map_to_y(value: float) -> float:
        fraction = (value - min_value) / (max_value - min_value) if max_value > min_value else 0.5
        return _AREA_BOTTOM - (_AREA_BOTTOM - _AREA_TOP) * fraction

    parts = [f'<path class="worst" d="M{map_to_x(index):.1f} {_AREA_TOP}V{_AREA_BOTTOM}"/>' for index in marked_indices]
    for tick_value in dict.fromkeys((min_value, (min_value + max_value) / 2, max_value)):
        y = map_to_y(tick_value)
        position = f'x="{_AREA_LEFT - _LABEL_MARGIN}" y="{y + _LABEL_BASELINE_OFFSET:.1f}"'
        parts.append(f'<path class="grid" d="M{_AREA_LEFT} {y:.1f}H{_AREA_RIGHT}"/>')
        parts.append(f'<text {position} text-anchor="end">{format_score(first_score_name, tick_value)}</text>')
    for index, anchor in {0: "start", last_index // 2: "middle", last_index: "end"}.items():
        position = f'x="{map_to_x(index):.1f}" y="{_PLOT_HEIGHT - _LABEL_MARGIN}"'
        parts.append(f'<text {position} text-anchor="{anchor}">{index}</text>')
    for score_name, values in series.items():
        commands = []
        is_connected = False
        for index in _select_extreme_indices(values):
            if (value := values[index]) is not None:
                point = f"{map_to_x(index):.1f} {map_to_y(value):.1f}"
                # "h0" is a zero-length segment, whose round caps draw an isolated value as a dot.
                commands.append(f"L{point}" if is_connected else f"M{point}h0")
            is_connected = value is not None
        parts.append(f'<path class="{_get_line_class(score_name)}" d="{"".join(commands)}"/>')
    attributes = f'viewBox="0 0 {_PLOT_WIDTH} {_PLOT_HEIGHT}" role="img" aria-label="{first_score_name} by frame"'
    return f"<svg {attributes}>{''.join(parts)}</svg>"


def _select_extreme_indices(values: Sequence[float | None]) -> list[int]:
    """Return the indices of the minimum and maximum in each plot column, so that downsampling preserves spikes."""
    value_array = np.array(values, float)
    selected_indices: set[int] = set()
    for column_indices in np.array_split(np.arange(len(values)), min(len(values), _AREA_RIGHT - _AREA_LEFT)):
        column = value_array[column_indices]
        offsets = [0] if np.isnan(column).all() else [np.nanargmin(column), np.nanargmax(column)]
        selected_indices.update(column_indices[offsets].tolist())
    return sorted(selected_indices)


def _get_line_class(score_name: str) -> str:
    return "hole" if score_name.startswith(HOLE_PREFIX) else "whole"


def _escape_text(text: str) -> str:
    return html.escape(escape_unprintable(text))


def _render_check_summary(report: EvaluationReport) -> Iterator[str]:
    checks = report["checks"]
    if failures := [check for check in checks if not check["passed"]]:
        yield f'<p class="failed">Failed: {len(failures)} of {len(checks)} checks</p><ul>'
        yield from (f"<li>{_escape_text(check['message'])}</li>" for check in failures)
        yield "</ul>"
    elif checks:
        yield f'<p class="passed">Passed: {len(checks)} of {len(checks)} checks</p>'


def _render_score_table(report: EvaluationReport) -> Iterator[str]:
    rows = list_table_rows(report)
    score_names = list_score_names(rows)
    failed_cells = find_failed_cells(report)
    yield '<div class="scroll"><table><thead><tr><th>clip</th><th>frames</th>'
    yield "".join(f"<th>{name} {'↑' if SCORES[name].higher_is_better else '↓'}</th>" for name in score_names)
    yield "</tr></thead><tbody>"
    for row_index, row in enumerate(rows):
        row_name = _escape_text(row["name"])
        if row_index < len(report["clips"]):
            yield f'<tr><th><a href="#clip{row_index}">{row_name}</a></th>'
        else:
            yield f'<tr class="group"><th>{row_name}</th>'
        yield f"<td>{row['frames']}</td>"
        for score_name in score_names:
            start_tag = '<td class="failed">' if (row["name"], score_name) in failed_cells else "<td>"
            yield f"{start_tag}{format_score(score_name, row['summary'].get(score_name))}</td>"
        yield "</tr>"
    yield "</tbody></table></div>"


def _render_clip_section(clip_index: int, clip: ClipScores, worst_frames: Sequence[RankedFrame]) -> Iterator[str]:
    yield f'<h2 id="clip{clip_index}">{_escape_text(clip["name"])}</h2>'
    if "error" in clip:
        yield f'<p class="note">Not scored: {_escape_text(clip["error"])}</p>'
    measured_series = {name: values for name, values in clip["per_frame"].items() if drop_missing_values(values)}
    yield '<div class="plots">'
    for metric_name in dict.fromkeys(map(get_metric_name, measured_series)):
        series = {name: values for name, values in measured_series.items() if get_metric_name(name) == metric_name}
        legend = ", ".join(f'<b class="{_get_line_class(name)}">{name}</b>' for name in series)
        svg = render_plot(series, [frame.index for frame in worst_frames])
        yield f"<figure><figcaption>{legend} by frame</figcaption>{svg}</figure>"
    yield "</div>"
    for frame in worst_frames:
        heading = f"Frame {frame.index}: {frame.score_name} {format_score(frame.score_name, frame.value)}"
        yield f'<h3>{heading}</h3><div class="stills">'
        for caption, jpeg in frame.panels.items():
            image = f'<img alt="{caption}" src="data:image/jpeg;base64,{b64encode(jpeg).decode()}">'
            yield f"<figure>{image}<figcaption>{caption}</figcaption></figure>"
        yield "</div>"
