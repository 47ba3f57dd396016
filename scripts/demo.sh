#!/usr/bin/env bash
# Installs what is missing, builds Pumice, and classifies a photo. Arguments go to examples/classify.py.
set -euo pipefail
caller=$PWD
source "$(dirname "$0")/setup.sh"
install_packages
build_all --target pumice_python
example=$PWD/examples/classify.py
cd "$caller"
exec "$python" "$example" "$@"
