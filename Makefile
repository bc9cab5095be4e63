CONFIG ?= config/quickstart.toml
CROSSLANE_CACHE_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/crosslane
WHEELS := $(CROSSLANE_CACHE_DIR)/wheels
CUDA_WHEEL := $(WHEELS)/nvidia/cu13
PYTHON := PYTHONPATH="$(WHEELS):$$PYTHONPATH" python3
NVCC := $(or $(shell command -v nvcc),"$(CUDA_WHEEL)/bin/nvcc" -L"$(CUDA_WHEEL)/lib")
CLANG_FORMAT := "$(WHEELS)/clang_format/data/bin/clang-format"
PYTHON_SOURCES := experiments/peers python/crosslane tests/emulator
PYTHON_FOLDERS := $(PYTHON_SOURCES) python/tests examples
WHEEL_OPTIONS ?= --release
DIST ?= dist
ONLY ?= *
# The places in sql/tests/sqllogictests/exceptions.toml are lines of this version.
SQLLOGICTESTS := 55.2.0
PEER_ARCHITECTURE ?= sm_90
PEERS := $(patsubst experiments/peers/%.cu,target/peers/%,$(wildcard experiments/peers/*.cu))
COMPARE := PATH="$(WHEELS)/bin:$$PATH" PYTHONPATH="$(CURDIR)/target/site:$(WHEELS):$$PYTHONPATH" \
	python3 experiments/peers/compare.py target/release/crosslane target/peers

# Ballista turns on more of DataFusion. Only the cluster is built with that, and so in a folder of its own.
PACKAGES := --workspace --exclude crosslane-cluster
CLUSTER_TESTS := -p crosslane-cluster --target-dir target/cluster --config profile.dev.opt-level=0 --config profile.dev.debug=false
# Ballista's own clients read files through these crates, which the command never runs.
CLUSTER_LEVELS := $(foreach crate,datafusion-datasource datafusion-datasource-parquet object_store,--config profile.release.package.$(crate).opt-level=3)

# `make run VENDORED=1` builds hwloc from source, which needs no root.
FEATURES := $(if $(VENDORED),--features vendored-hwloc)
HWLOC := $(if $(VENDORED),,hwloc)

# Without a GPU, the tests that need one are reported as ignored.
GPU_TESTS := $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),--include-ignored --skip in_guest --skip in_browser --skip in_emulator)

.PHONY: install wheel cluster run test test-emulated test-sql test-python build-cluster-tests test-cluster test-oldest-nvrtc test-asan test-numa test-report test-install lint compare compare-cluster benchmarks loading peers setup

install:
	@scripts/setup.sh $(HWLOC) nvrtc-if-gpu
	cargo install --locked --path . $(FEATURES)

# The wheel carries a copy of hwloc.
wheel:
	@scripts/setup.sh $(HWLOC) maturin
	PATH="$(WHEELS)/bin:$$PATH" maturin build $(WHEEL_OPTIONS) --auditwheel repair --out "$(DIST)" $(FEATURES)

cluster:
	@scripts/setup.sh $(HWLOC) nvrtc-if-gpu
	cargo build --release --locked -p crosslane-cluster $(CLUSTER_LEVELS) $(FEATURES)

run:
	@scripts/setup.sh $(HWLOC) nvrtc-if-gpu
	cargo run --release $(FEATURES) -- run $(CONFIG)

test:
	@scripts/setup.sh $(HWLOC) nvrtc
	cargo test $(PACKAGES) --no-fail-fast $(FEATURES) --lib --tests --examples -- $(GPU_TESTS)
	cargo test $(PACKAGES) $(FEATURES) --doc

# The GPU tests, on two emulated devices. `TESTS=WORD` runs only those whose names contain that word.
test-emulated:
	@scripts/setup.sh $(HWLOC) emulator
	python3 tests/emulator/run.py "$(CUDA_WHEEL)/include" "$(TESTS)" $(FEATURES)

# DataFusion's own test files, from Cargo's copy. `TESTS=WORD` runs only those whose names contain that word.
test-sql:
	@scripts/setup.sh $(HWLOC) nvrtc-if-gpu
	cargo info --quiet datafusion-sqllogictest@$(SQLLOGICTESTS) >/dev/null
	for devices in cpu $(if $(GPU_TESTS),gpu); do cargo test $(PACKAGES) $(FEATURES) --test sqllogictests -- \
		"$$(ls -d "$${CARGO_HOME:-$$HOME/.cargo}"/registry/src/*/datafusion-sqllogictest-$(SQLLOGICTESTS) | head -1)" $$devices "$(TESTS)" || exit 1; done

# `TESTS=WORD` runs only those whose names contain that word.
test-python:
	@scripts/setup.sh $(HWLOC) emulator
	scripts/test-python.sh "$(CUDA_WHEEL)/include" -k "$(TESTS)"

build-cluster-tests:
	@scripts/setup.sh $(HWLOC)
	cargo test $(CLUSTER_TESTS) $(FEATURES) --no-run

# A scheduler and executors on the loopback, and then the same with one executor on an emulated GPU.
test-cluster:
	@scripts/setup.sh $(HWLOC) nvrtc-if-gpu emulator
	cargo test $(CLUSTER_TESTS) $(FEATURES) -- $(GPU_TESTS)
	python3 tests/emulator/emulate.py "$(CUDA_WHEEL)/include" cargo test $(CLUSTER_TESTS) $(FEATURES) -- --ignored
	@echo 'cluster: passed, with the GPU test on emulated devices'

# The kernels must compile with the oldest NVRTC that the runtime accepts.
test-oldest-nvrtc:
	@scripts/setup.sh $(HWLOC) oldest-nvrtc
	LD_LIBRARY_PATH="$(CROSSLANE_CACHE_DIR)/oldest/nvidia/cuda_nvrtc/lib:$$LD_LIBRARY_PATH" CROSSLANE_EXPECTED_NVRTC=12.0 \
		cargo test $(PACKAGES) $(FEATURES) --lib --tests --examples -- compile

# The stable toolchain ships the sanitizer, but keeps its flag behind RUSTC_BOOTSTRAP. Naming the target spares build scripts.
test-asan:
	@scripts/setup.sh hwloc nvrtc
	RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zsanitizer=address --cfg address_sanitizer" \
		cargo test --no-fail-fast --target host-tuple --target-dir target/asan \
		-p crosslane-runtime -p crosslane-operators --features crosslane-operators/arrow --lib --tests

test-numa:
	@scripts/setup.sh hwloc qemu
	scripts/test-numa.sh

test-report:
	@scripts/setup.sh hwloc chromium
	cargo test $(PACKAGES) --test command -- --ignored in_browser

test-install:
	@scripts/setup.sh hwloc
	scripts/test-install.sh

lint:
	@scripts/setup.sh $(HWLOC) duckdb lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets $(FEATURES) -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps $(FEATURES)
	find runtime kernels experiments python tests -regex '.*\.\(cuh?\|cpp\|h\)' | $(CLANG_FORMAT) --dry-run --Werror --files=/dev/stdin
	"$(WHEELS)/bin/ruff" check $(PYTHON_FOLDERS)
	"$(WHEELS)/bin/ruff" format --check $(PYTHON_FOLDERS)
	$(PYTHON) -m mypy $(PYTHON_SOURCES)

compare: peers wheel
	@scripts/setup.sh $(HWLOC) nvrtc-if-gpu duckdb tpcgen
	cargo build --release $(PACKAGES) --bins $(FEATURES)
	cargo build --release -p crosslane-runtime --example against_the_driver $(FEATURES)
	cp target/release/cpu_peers target/release/examples/against_the_driver target/peers
	python3 -m pip install --quiet --upgrade --target target/site $(DIST)/*.whl
	$(COMPARE) "$(ONLY)" $(COMPARE_OPTIONS)

compare-cluster:
	@scripts/setup.sh $(HWLOC) nvrtc-if-gpu duckdb tpcgen
	cargo build --release $(PACKAGES) --bins $(FEATURES)
	cargo build --release --locked -p crosslane-cluster --bins --examples $(CLUSTER_LEVELS) $(FEATURES)
	install -D -t target/peers target/release/crosslane-cluster target/release/examples/against_ballista
	$(COMPARE) cluster $(COMPARE_OPTIONS)

benchmarks: override COMPARE_OPTIONS += --write docs/benchmarks.md
benchmarks: $(if $(filter cluster,$(ONLY)),,compare) $(if $(filter * cluster,$(ONLY)),compare-cluster)

loading:
	@scripts/setup.sh $(HWLOC) duckdb
	cargo build --release $(FEATURES)
	$(COMPARE) loading

peers: $(PEERS)

target/peers/%: experiments/peers/%.cu experiments/peers/peer.cuh
	@scripts/setup.sh nvcc
	@mkdir -p target/peers
	$(NVCC) -O3 -std=c++17 -arch=$(PEER_ARCHITECTURE) $< -o $@

setup:
	@scripts/setup.sh $(HWLOC) nvrtc
