"""Starts the two halves of the model, and publishes their graph."""

import argparse

import daglane
from model import Half, define


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder"
    )
    args = parser.parse_args()
    daglane.init("default")
    first, last = (
        daglane.remote(Half)
        .options(name=name, lifetime="detached")
        .remote(args.model, name == "first")
        for name in ("first", "last")
    )
    define(first, last, batch=16).compile(name="gpt2", lifetime="detached", order="none")


if __name__ == "__main__":
    main()
