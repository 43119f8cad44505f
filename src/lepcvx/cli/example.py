"""lepcvx example: print a bundled example, or list them."""

from importlib import resources
from pathlib import Path

from lepcvx.cli.arguments import create_parser
from lepcvx.cli.console import write_stdout
from lepcvx.cli.exit_status import EXIT_SUCCESS
from lepcvx.errors import InputError
from lepcvx.report.document import DocumentSection, TableBlock
from lepcvx.report.text_layout import render_sections

EXAMPLE_SUFFIXES = (".txt", ".csv", ".tsv", ".py")


def run_command(argv: list[str]) -> int:
    parser = create_parser(
        "example",
        "Print a bundled example, or list them.",
        "To start from one: lepcvx example toy > review.txt",
    )
    parser.add_argument("name", nargs="?", metavar="NAME")
    name = parser.parse_args(argv).name
    examples = _load_examples()
    write_stdout(_render_index(examples) if name is None else _find_example(examples, name))
    return EXIT_SUCCESS


def _load_examples() -> dict[str, str]:
    """Return the text of each example, keyed and sorted by file name."""
    directory = resources.files("lepcvx") / "examples"
    if not directory.is_dir():
        # Only a wheel has examples/ inside the package. An editable install has it in the checkout.
        directory = Path(__file__).parents[3] / "examples"
    return {
        file.name: file.read_text(encoding="utf-8")
        for file in sorted(directory.iterdir(), key=lambda file: file.name)
        if file.name.endswith(EXAMPLE_SUFFIXES)
    }


def _find_example(examples: dict[str, str], name: str) -> str:
    """Return the text of the example whose file name or stem is `name`, ignoring case."""
    for file_name, text in examples.items():
        if name.lower() in (file_name.lower(), Path(file_name).stem.lower()):
            return text
    raise InputError(f"lepcvx: no example is called {name}. Choose from {', '.join(examples)}.")


def _render_index(examples: dict[str, str]) -> str:
    rows = [(Path(file_name).stem, file_name, _extract_title(text)) for file_name, text in examples.items()]
    table = TableBlock(("Name", "File", "What it holds"), rows, "lll")
    return render_sections([DocumentSection("", [table])])


def _extract_title(text: str) -> str:
    """Return the first line of `text` without comment, docstring or CSV punctuation."""
    return text.partition("\n")[0].strip('#", \ufeff')
