"""The top-level commands. Each one's module is imported only if that command is asked for."""

from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

# In the order of the help.
_COMMANDS_BY_MODULE = {
    "demo": ("demo",),
    "install": ("init", "manifests", "doctor"),
    "run": ("run",),
    "ingest": ("parse", "ingest"),
    "runs": ("runs",),
    "baseline": ("baseline",),
    "gate": ("status", "waive", "gate"),
    "drift": ("report", "drift"),
    "silicon": ("health", "quarantine", "capacity"),
    "serve": ("serve", "pause", "resume"),
    "db": ("db",),
}


class Commands(TyperGroup):
    def list_commands(self, _context: Any) -> list[str]:
        return [name for names in _COMMANDS_BY_MODULE.values() for name in names]

    def get_command(self, context: Any, name: str) -> Any:
        if name not in self.commands:
            its_own = [module for module, names in _COMMANDS_BY_MODULE.items() if name in names]
            # For a name that is mistyped, all of them, so that the nearest is suggested.
            for module in its_own or _COMMANDS_BY_MODULE:
                # Typer passes the way to format help from the outermost group inward.
                outer = typer.Typer(rich_markup_mode=self.rich_markup_mode)
                outer.add_typer(import_module(f"canary.cli.{module}").app)
                self.commands.update(typer.main.get_group(outer).commands)
        return super().get_command(context, name)
