import click
from click.shell_completion import get_completion_class

from nnctl.cli.output import print_bytes


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that completes nnctl's commands and options.

    \b
    Examples:
      eval "$(nnctl completion bash)"
      nnctl completion fish > ~/.config/fish/completions/nnctl.fish
    """
    completion = get_completion_class(shell)
    assert completion
    print_bytes([completion(context.find_root().command, {}, "nnctl", "_NNCTL_COMPLETE").source().encode()])
