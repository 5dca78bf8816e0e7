"""The folder that holds the SQLite file and the generated reviewer token."""

from contextlib import suppress
from pathlib import Path

STATE_FOLDER = Path(".mayday")


def make_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_gitignore(folder)


def write_gitignore(folder: Path) -> None:
    """Only a `.mayday` is Mayday's own. Any other folder may hold the user's work."""
    for own in (folder, *folder.parents):
        if own.name == STATE_FOLDER.name:
            # It has one already, isn't there, or is read-only: none is a reason not to start.
            with suppress(OSError), (own / ".gitignore").open("x") as file:
                file.write("# Mayday's state and its reviewer's token.\n*\n")
            return
