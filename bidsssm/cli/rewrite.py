"""The `bidsssm-rewrite` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from bidsssm.cli.console import Parser, guarded
from bidsssm.core.errors import ExitCode, refusal


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="bidsssm-rewrite",
        description="Copy a model of bidsssm 0.1.0 or 0.2.0 without the participants' data in it.",
    )
    parser.add_argument("old", type=Path, help="the *_model.zip to read, which is left as it is")
    parser.add_argument("new", type=Path, help="the file to write")
    args = parser.parse_args(argv)
    return guarded(lambda: _rewrite(args))


def _rewrite(args: argparse.Namespace) -> None:
    from bidsssm.core.errors import require_file
    from bidsssm.model.file import model_bytes, read_model
    from bidsssm.model.rewriting import privacy_warning, rewritten

    require_file(args.old)
    old = read_model(args.old)
    new, losses = rewritten(old)
    content = model_bytes(new)
    try:
        args.new.parent.mkdir(parents=True, exist_ok=True)
        with args.new.open("xb") as file:
            file.write(content)
    except OSError as error:
        cause = f"cannot be written ({error.strerror})"
        raise refusal(args.new, cause, "Name a new file.", ExitCode.CANNOT_WRITE) from None
    for loss in losses:
        print(loss)
    print(f"{args.new} is safe to send.")
    if privacy_warning(old):
        print(f"{args.old} may still reveal participants' data, so keep it private.")
