#!/usr/bin/env bash
# Packs the command, the tests, the examples, the wheel and the peers into target/crosslane-pack.tar.xz, for a
# GPU machine that has no Rust. Unpack it there, and run crosslane-pack/run-packed.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh hwloc
make --no-print-directory peers wheel
pack=target/crosslane-pack
rm -rf $pack
mkdir -p $pack/{tests,examples,peers,experiments}

# Prints the programs that a cargo command builds.
built() { cargo "$@" --message-format=json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'; }

built test --workspace --exclude crosslane-cluster --no-run --lib --tests | grep /deps/ | xargs -d '\n' cp -t $pack/tests
built build --workspace --exclude crosslane-cluster --release --bins | xargs -d '\n' cp -t $pack/examples
# The root's example is a whole command, and so is among the tests.
built build --workspace --exclude crosslane-cluster --release $(basename -s .rs {runtime,operators}/examples/*.rs | sed 's/^/--example=/') |
    xargs -d '\n' cp -t $pack/examples
mv $pack/examples/crosslane $pack
for source in experiments/peers/*.cu; do cp "target/peers/$(basename "$source" .cu)" $pack/peers; done
mv $pack/examples/{cpu_peers,against_the_driver} $pack/peers
strip $pack/crosslane $pack/{tests,examples,peers}/*
cp -r config docs README.md scripts/run-packed.sh $pack
cp -r experiments/peers $pack/experiments
python3 -m pip install --quiet --target $pack/site dist/*.whl
mkdir $pack/python
cp -r python/tests docs/python.md examples/tour.ipynb $pack/python

tar -C target -cf - --sort=name crosslane-pack | xz -T0 --lzma2=preset=1,dict=192MiB >$pack.tar.xz
du -h $pack.tar.xz
