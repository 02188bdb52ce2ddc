"""Create typer parameters, by hand or from the option dataclasses."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from vinpaint.config.declarations import OptionSpec, Role, list_option_specs
from vinpaint.config.options import JobOptions

type _Command = Callable[..., None]


def create_option(metavar: str, help_text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help_text)


def create_flag(flag: str, help_text: str) -> Any:
    return typer.Option(flag, help=help_text)


def add_job_parameters(options_type: type[JobOptions]) -> Callable[[_Command], _Command]:
    """Return a decorator that presents the options of `options_type`, and `--quiet`, as a command's parameters.

    The command takes them as keyword arguments. An option that is not given is None, or False if it is a flag.
    """
    parameters = [_create_parameter(spec) for spec in list_option_specs(options_type, ~Role.CALLBACK)]
    quiet_option = typer.Option("--quiet", "-q", help="Print only errors and notes, no progress.")
    parameters.append(_create_keyword("quiet", Annotated[bool, quiet_option], False))

    def set_signature(command: _Command) -> _Command:
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return command

    return set_signature


def _create_parameter(spec: OptionSpec) -> inspect.Parameter:
    if not spec.flags:
        argument = typer.Argument(metavar=spec.metavar, help=spec.help_text)
        return _create_keyword(spec.name, Annotated[str, argument], inspect.Parameter.empty)
    option = typer.Option(*spec.flags, metavar=spec.metavar, help=spec.help_text)
    if spec.text_type is bool:
        return _create_keyword(spec.name, Annotated[bool, option], False)
    value_type: Any = list[str] if spec.is_repeatable else spec.text_type
    return _create_keyword(spec.name, Annotated[value_type | None, option], None)


def _create_keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
