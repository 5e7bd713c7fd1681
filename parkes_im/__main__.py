"""`python -m parkes_im` is `parkes-im`."""

from parkes_im.runtime.cli import main

main()
