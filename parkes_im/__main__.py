"""`python -m parkes_im` is `parkes-im`."""

from parkes_im.cli.main import main

main()
