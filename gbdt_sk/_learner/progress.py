"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Short, so that two metrics fit in 80 columns.
_FORMAT = "|{bar}| {n_fmt}/{total_fmt} {elapsed}{postfix}"


@contextmanager
def progress_bar(
    n_rounds: int, verbose: int
) -> Iterator[Callable[[dict[str, dict[str, float]]], None]]:
    if not verbose:
        yield lambda values: None
        return
    from tqdm import tqdm  # slow to import

    class Bar(tqdm):
        monitor_interval = 0  # or tqdm leaves a thread running

    with Bar(total=n_rounds, bar_format=_FORMAT, miniters=1) as bar:

        def show(values: dict[str, dict[str, float]]) -> None:
            firsts = [(part, *next(iter(metrics.items()))) for part, metrics in values.items()]
            text = ", ".join(f"{part} {name}={value:.5g}" for part, name, value in firsts)
            bar.set_postfix_str(text, refresh=False)
            bar.update()

        yield show
