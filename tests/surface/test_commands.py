"""The commands, their options and the environment variables."""

import argparse
import json
import logging
import sys
from importlib.metadata import distribution

import pytest
from pydantic import SecretStr
from typer.main import get_command

from phasecast.cli import build_application
from phasecast_client.cli import main
from phasecast_server.settings import Settings


class ParserCapturedError(Exception):
    """Carries the ArgumentParser that a command built, before the command runs."""


def describe_typer_parameter(parameter):
    description = {"type": parameter.bare_type()}
    if parameter.required:
        description["required"] = True
    else:
        description["default"] = json.loads(json.dumps(parameter.default, default=str))
    for bound in ("min", "max"):
        if getattr(parameter, bound, None) is not None:
            description[bound] = getattr(parameter, bound)
    if parameter.nargs != 1:
        description["nargs"] = parameter.nargs
    if parameter.multiple:
        description["multiple"] = True
    if parameter.envvar:
        description["envvar"] = parameter.envvar
    return description


def describe_typer_commands(command, name):
    """Describe a command and its subcommands. A positional argument has an index and no name."""
    arguments = {}
    options = {}
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            arguments[f"argument {len(arguments)}"] = describe_typer_parameter(parameter)
        else:
            flags = " ".join([*sorted(parameter.opts), *parameter.secondary_opts])
            options[flags] = describe_typer_parameter(parameter)
    commands = {name: arguments | dict(sorted(options.items()))}
    for child_name, child in sorted(getattr(command, "commands", {}).items()):
        commands |= describe_typer_commands(child, f"{name} {child_name}")
    return commands


def describe_parser(parser):
    arguments = {}
    options = {}
    for action in parser._actions:
        if "--help" in action.option_strings:
            continue
        description = {"type": getattr(action.type, "__name__", "str")}
        description |= {"required": True} if action.required else {"default": action.default}
        if action.choices:
            description["choices"] = list(action.choices)
        if action.option_strings:
            options[" ".join(action.option_strings)] = description
        else:
            arguments[f"argument {len(arguments)}"] = description
    return arguments | dict(sorted(options.items()))


def test_phasecast_commands(assert_snapshot):
    commands = describe_typer_commands(get_command(build_application()), "phasecast")
    assert_snapshot("phasecast_commands", commands)


def test_driver_commands(assert_snapshot, monkeypatch, caplog):
    def capture_parser(parser, *_):
        raise ParserCapturedError(parser)

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", capture_parser)
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    caplog.set_level(logging.INFO, "phasecast_client")  # Restores the level that main sets.
    commands = {}
    for command in ("", "panels", "screens", "selftest"):
        monkeypatch.setattr(sys, "argv", ["phasecast-slm", command])
        with pytest.raises(ParserCapturedError) as captured:
            main()
        (parser,) = captured.value.args
        commands[parser.prog] = describe_parser(parser)
    assert_snapshot("driver_commands", commands)


def test_entry_points(assert_snapshot):
    entry_points = distribution("phasecast").entry_points
    assert_snapshot("entry_points", sorted(f"{entry.group} {entry.name}" for entry in entry_points))


def test_environment_variables(assert_snapshot):
    variables = {}
    for name, field in Settings.model_fields.items():
        default = field.default
        if field.default_factory:
            default = "computed"
        elif isinstance(default, SecretStr):
            default = default.get_secret_value()
        variable = field.validation_alias or Settings.model_config["env_prefix"] + name
        variables[variable.upper()] = {"default": default}
    assert_snapshot("environment_variables", dict(sorted(variables.items())))
