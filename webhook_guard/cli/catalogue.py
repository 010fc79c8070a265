"""`providers`: the signature schemes that come with the library."""

import inspect
from typing import Any

import click

from webhook_guard.cli import terminal, values
from webhook_guard.cli.credentials import provider_class, settings_of
from webhook_guard.providers import Provider, catalogue


@click.command()
@click.argument("name", required=False)
@values.json_option
def providers(name: str | None, as_json: bool) -> None:
    """List the providers, or describe one."""
    found = [_describe(cls) for cls in ([provider_class(name)] if name else catalogue().values())]
    if as_json:
        terminal.print_json(found[0] if name else found)
    elif name:
        [only] = found
        terminal.fields(
            {
                "Name": only["name"],
                "Class": f"providers.{only['class']}",
                "Algorithm": only["algorithm"],
                "Header": only["header"] or "-",
                "Window": _window(only),
                "Settings": ", ".join(only["settings"]),
            }
        )
        if only["notes"]:
            terminal.block(f"\n{only['notes']}")
    else:
        rows = [[each["name"], each["class"], each["algorithm"], _window(each)] for each in found]
        terminal.table(["NAME", "CLASS", "ALGORITHM", "WINDOW"], rows, lead=2)


def _describe(cls: type[Provider]) -> dict[str, Any]:
    settings = settings_of(cls)
    return {
        "name": cls.name,
        "class": cls.__name__,
        "algorithm": cls.algorithm.name,
        "header": cls.signature.name if cls.signature else settings.get("header"),
        "tolerance": cls.tolerance,
        "settings": list(settings),
        "notes": inspect.cleandoc(cls.__doc__ or ""),
    }


def _window(facts: dict[str, Any]) -> str:
    return "-" if facts["tolerance"] is None else f"{facts['tolerance']:.0f} s"
