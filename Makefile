SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
SERVICES := deploy/services/services
# Tests start servers and wait on them, so more of them than cores run at once.
export RUST_TEST_THREADS ?= 3

.PHONY: run test test-cluster lint bench services services-env services-stop

run:
	cargo run --release --locked -- feed-server

test:
ifneq ($(filter true,$(CI))$(shell command -v micromamba),)
	$(SERVICES) with cargo test --locked -- --skip three_nodes $(TEST)
else
	@tests/without-micromamba $(TEST)
endif

test-cluster:
	$(SERVICES) with cargo test --locked --test platform three_nodes

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck .ci/run $(SERVICES) tests/without-micromamba tests/activities/worker examples/*.sh
	$(SERVICES) tool ruff check --no-cache tests
	luacheck --quiet src benches

bench:
	$(SERVICES) with cargo bench --locked --bench platform -- $(BENCH)

services:
	$(SERVICES) start

services-env:
	@$(SERVICES) env

services-stop:
	$(SERVICES) stop
