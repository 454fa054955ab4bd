"""Times transcribe-cpp for bench/speed.py, in a process of its own because it brings its own ggml."""

import importlib
import pickle
import sys
import time

if __name__ == "__main__":
    path, threads, clips = pickle.load(sys.stdin.buffer)
    session = importlib.import_module("transcribe_cpp").Model(path, backend="cpu").session(n_threads=threads)
    session.run(clips[0])
    start = time.perf_counter()
    for samples in clips:
        session.run(samples)
    print(time.perf_counter() - start)
