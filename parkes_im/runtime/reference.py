"""Moved to `parkes_im.cli.reference`."""

import runpy

if __name__ == "__main__":
    runpy.run_module("parkes_im.cli.reference", run_name="__main__")
