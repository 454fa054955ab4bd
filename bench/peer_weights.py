"""Converts published weights for another recogniser, once, and prints their path.

Usage: python bench/peer_weights.py NAME...
The paths are for bench/speed.py and bench/whisper_speed.py; bench/peers.py makes its own.
"""

import argparse

from support.peers.weights import MAKERS, weights

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=MAKERS)
    for name in parser.parse_args().names:
        print(weights(name))
