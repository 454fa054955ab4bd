"""List the models, or download one ahead of its first use."""

import argparse

from earful.native import catalog, kernels
from earful.native.cpu import thread_count
from earful.pipeline.cli.common import load_service


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["list", "download"], default="list")
    parser.add_argument("name", nargs="?", help="the same as --model")


async def run(arguments: argparse.Namespace) -> int:
    chosen = kernels.choose()
    arguments.model = arguments.name or arguments.model
    if arguments.action == "download":
        async with load_service(arguments):
            print(catalog.converted_path(arguments.model, chosen.precision))
        return 0
    for name, listing in catalog.MODELS.items():
        ready = catalog.converted_path(name, chosen.precision).exists()
        state = "ready" if ready else f"{sum(file.size for file in listing.files) / 1e6:.0f} MB to download"
        print(f"{name}: {listing.repository} ({state})\n  {listing.summary}")
    print(f"\ncache: {catalog.cache_folder()}\nkernels: {chosen.name}\nthreads: {thread_count(arguments.threads)}")
    return 0
