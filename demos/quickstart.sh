#!/usr/bin/env bash
# Installs Earful into .venv, and shows live text for the bundled sample.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -d .venv ] || python3 -m venv .venv
echo "Installing. The first time, this compiles ggml and downloads 950 MB of weights." >&2
.venv/bin/pip install --quiet --editable .
exec .venv/bin/earful listen --sample "$@"
