TARGET := $(or $(CARGO_TARGET_DIR),target)
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/berth
SHELLCHECK := $(or $(shell command -v shellcheck),$(CACHE)/shellcheck/bin/shellcheck)
SCRIPTS := .ci/run e2e/src/janitor.sh e2e/src/ceph/launch.sh e2e/src/vm/build.sh e2e/src/vm/init.sh

.PHONY: help build demo test test-node stack lint lint-format lint-rust lint-shell

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile

build: ## Build every program for development
	cargo build --workspace --locked

demo: build ## Place one burst of pods with the stock scheduler, then with Berth, and compare
	@exec "$(TARGET)/debug/berth-e2e" demo

test: build ## Run every test that needs no root, VM or Docker
	"$(TARGET)/debug/berth-e2e" install
	cargo test --workspace --locked --no-fail-fast

test-node: build ## Test volumes with a real kubelets, LVM and Ceph, in VMs that are built on first use
	cargo test --workspace --locked --test node -- --nocapture

stack: ## Run the services, NATS and Postgres against the cluster of KUBECONFIG=FILE
	$(if $(KUBECONFIG),,$(error Name the cluster: make stack KUBECONFIG=FILE))
	cargo build --workspace --locked --release
	@exec "$(TARGET)/release/berth-e2e" stack

lint: lint-format lint-rust lint-shell ## Check formatting, and run clippy and shellcheck

lint-format:
	cargo fmt --all --check

lint-rust:
	cargo clippy --workspace --all-targets --test node --locked -- --deny warnings

lint-shell: $(SHELLCHECK)
	"$(SHELLCHECK)" $(SCRIPTS)

$(CACHE)/shellcheck/bin/shellcheck:
	micromamba create --yes --quiet --channel conda-forge --prefix "$(CACHE)/shellcheck" shellcheck
