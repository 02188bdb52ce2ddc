"""Serializing an evaluation report as JSON, CSV, JUnit XML and table cells. Clip names are escaped in each format."""

import csv
import io
import json
import re
from collections.abc import Sequence
from xml.etree import ElementTree

from vinpaint.evaluation.metrics.catalog import SCORES
from vinpaint.evaluation.report import ClipScores, EvaluationReport, GroupScores
from vinpaint.utils.text import escape_unprintable

_FORMULA_PREFIX_PATTERN = re.compile(r"\s*[-=+@\uff0b\uff0d\uff1d\uff20]")
"""Matches the start of a cell that a spreadsheet would evaluate as a formula."""

type TableRow = ClipScores | GroupScores


def list_table_rows(report: EvaluationReport) -> list[TableRow]:
    """Return the clips, followed by the groups unless each group has only one clip."""
    clips = report["clips"]
    groups = report["groups"]
    return [*clips, *(groups if len(clips) > len(groups) else ())]


def list_score_names(rows: Sequence[TableRow]) -> list[str]:
    """Return the names of the scores that any of `rows` has, in report order."""
    return [name for name in SCORES if any(name in row["summary"] for row in rows)]


def format_score(score_name: str, value: float | None) -> str:
    return "-" if value is None else f"{value:.{SCORES[score_name].display_decimals}f}"


def find_failed_cells(report: EvaluationReport) -> set[tuple[str, str]]:
    """Return the row name and score name of each failed check."""
    return {(check["clip"], check["metric"]) for check in report["checks"] if not check["passed"]}


def format_json(report: EvaluationReport) -> str:
    return json.dumps(report, indent=1, allow_nan=False) + "\n"


def format_csv(report: EvaluationReport) -> str:
    rows = list_table_rows(report)
    score_names = list_score_names(rows)
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["clip", "frames", *score_names])
    for row in rows:
        name = escape_unprintable(row["name"])
        name_cell = "'" + name if _FORMULA_PREFIX_PATTERN.match(name) else name
        writer.writerow([name_cell, row["frames"], *map(row["summary"].get, score_names)])
    return buffer.getvalue()


def format_junit(report: EvaluationReport) -> str:
    """Return one test case per check. Without checks, each clip is a passing case, so that the suite is not empty."""
    suite = ElementTree.Element("testsuite", name=f"vinpaint {report['job']}")
    for check in report["checks"]:
        case_name = f"{check['metric']} {check['rule']}".strip()
        message = escape_unprintable(check["message"])
        case = ElementTree.SubElement(suite, "testcase", classname=escape_unprintable(check["clip"]), name=case_name)
        if check["passed"]:
            ElementTree.SubElement(case, "system-out").text = message
        else:
            ElementTree.SubElement(case, "failure", message=message, type=check["rule"]).text = message
    if not report["checks"]:
        for clip in report["clips"]:
            ElementTree.SubElement(suite, "testcase", classname=escape_unprintable(clip["name"]), name="scored")
    failure_count = sum(not check["passed"] for check in report["checks"])
    count_attributes = {"tests": str(len(suite)), "failures": str(failure_count), "errors": "0"}
    suite.attrib |= count_attributes
    root = ElementTree.Element("testsuites", count_attributes)
    root.append(suite)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"
