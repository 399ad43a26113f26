"""The entry point of the `salf` program."""

import os
import signal


def _exit_on_interrupt(*_: object) -> None:
    """Exit at once: no run has begun, and an import could swallow a `KeyboardInterrupt`."""
    os.write(2, b"Interrupted.\n")
    os._exit(130)


def main() -> None:
    """Install the SIGINT handler, then import and run the command line."""
    signal.signal(signal.SIGINT, _exit_on_interrupt)
    from salf_async import cli

    cli.main()


if __name__ == "__main__":
    main()
