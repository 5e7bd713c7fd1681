"""For scripts installed before the command line moved to `parkes_im.cli`."""

from parkes_im.cli.main import main as main
