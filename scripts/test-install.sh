#!/usr/bin/env bash
# Installs the last commit's command from git and from its packages, and runs each outside the checkout.
# Then it builds two outside crates against the packages: the README's join, and examples/my_join.rs.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# The dependencies are those that the tests have built. Cargo tells our own crates apart by where they come from.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
git clone --quiet . "$work/repository"
git -C "$work/repository" checkout --quiet -B tested
cd "$work"

# What is on trial is the files and the manifests, and not the optimiser.
quick=(--config profile.dev.opt-level=0 --config profile.dev.debug=false)
small=(--only generated --set left.rows=1000 --set right.rows=1000 --set devices=cpu)

try_command() (
    PATH=$work/$1/bin:$PATH
    mkdir "$1/project" && cd "$1/project"
    crosslane --version | grep "$(git -C "$work/repository" rev-parse --short=12 HEAD)"
    crosslane init
    crosslane run crosslane.toml "${small[@]}" --out results | grep verified
    grep -q '<svg' "$(crosslane report results)"
)

# Cargo never looks for changes in its own checkouts, and would reuse what it built of an earlier commit. So the command
# and the two libraries under all others get a harmless setting that differs for each commit.
commit=$(git -C repository rev-parse HEAD)
of_commit=(--config=profile.dev.package.crosslane{,-kernels,-runtime}.codegen-units=$((256 + 0x${commit:0:6})))
cargo install "${quick[@]}" "${of_commit[@]}" --debug --locked --root from-git --git "file://$work/repository" crosslane
try_command from-git

(cd repository && cargo package --workspace --locked --no-verify --target-dir "$work/packed")
mkdir packages .cargo
echo '[patch.crates-io]' >.cargo/config.toml
for name in crosslane{,-kernels,-operators,-runtime,-sql}; do
    mkdir packages/$name
    tar -xzf packed/package/$name-[0-9]*.crate -C packages/$name --strip-components 1
    echo "$name = { path = 'packages/$name' }" >>.cargo/config.toml
done
# Unpacked files have an old date, which could pass for that of the last build.
find packages -type f -exec touch {} +
cp repository/Cargo.lock packages/crosslane
# This drops from the lock file only what the package does not use.
cargo update --quiet --workspace --manifest-path packages/crosslane/Cargo.toml
cargo install "${quick[@]}" --config .cargo/config.toml --debug --locked --root from-packages --path packages/crosslane
try_command from-packages
# Every operator must also work unoptimised, which takes far more stack.
from-packages/bin/crosslane run repository/tests/fixtures/format-1/study.toml --set devices=cpu

# Usage: outside_crate NAME DEPENDENCY ARGUMENT... <MAIN
outside_crate() {
    cargo new --quiet --vcs none "$1"
    cat >"$1/src/main.rs"
    echo "$2 = '*'" >>"$1/Cargo.toml"
    cp repository/Cargo.lock "$1"
    cargo run "${quick[@]}" --manifest-path "$1/Cargo.toml" -- "${@:3}" </dev/null
}

sed -n '/^use crosslane_operators::runtime/,/^}$/p' repository/README.md >join.rs
[ "$(wc -l <join.rs)" -le 10 ]
[ "$(cat <(echo '#![forbid(unsafe_code)]') join.rs | outside_crate two-vectors crosslane-operators)" = '[2, 2]' ]

outside_crate my-join crosslane run repository/examples/my_join.toml --json <repository/examples/my_join.rs |
    grep '"my-join".*"verified":true'
echo 'install: passed'
