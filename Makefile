TARGET := $(or $(CARGO_TARGET_DIR),target)
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/berth
SHELLCHECK := $(or $(shell command -v shellcheck),$(CACHE)/shellcheck/bin/shellcheck)
SERVICES := capacity-collector placement-ranker attach-broker provisioner extender-gateway
SCRIPTS := .ci/run fuzz/run e2e/src/janitor.sh e2e/src/ceph/launch.sh e2e/src/vm/build.sh e2e/src/vm/init.sh

.PHONY: help build demo churn bench test test-node stack lint lint-format lint-rust lint-shell

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile

build: ## Build every program for development
	cargo build --workspace --locked

demo: build ## Place one burst of pods with the stock scheduler, then with Berth, and compare
	@exec "$(TARGET)/debug/berth-e2e" demo

churn: build ## Create and delete pods for ten minutes, then look for leaks
	@exec "$(TARGET)/debug/berth-e2e" churn

test: build ## Run every test that needs no root, VM or Docker
	"$(TARGET)/debug/berth-e2e" install
	cargo test --workspace --locked --no-fail-fast

test-node: build ## Test volumes with real kubelets, LVM and Ceph, in VMs that are built on first use
	cargo test --workspace --locked --test node -- --nocapture

bench: ## Measure speed and memory against baselines; ONLY="answers history" runs some groups
	cargo build --workspace --locked --release $(addprefix --bin ,berth-bench admission-webhook $(SERVICES))
	@exec "$(TARGET)/release/berth-bench" $(ONLY)

stack: ## Run the services, NATS and Postgres against the cluster of KUBECONFIG=FILE
	$(if $(KUBECONFIG),,$(error Name the cluster: make stack KUBECONFIG=FILE))
	cargo build --workspace --locked --release $(addprefix --bin ,berth-e2e $(SERVICES))
	@exec "$(TARGET)/release/berth-e2e" stack

lint: lint-format lint-rust lint-shell ## Check formatting, and run clippy and shellcheck

lint-format:
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check

lint-rust:
	cargo clippy --workspace --all-targets --test node --locked -- --deny warnings

lint-shell: $(SHELLCHECK)
	"$(SHELLCHECK)" $(SCRIPTS)

$(CACHE)/shellcheck/bin/shellcheck:
	micromamba create --yes --quiet --channel conda-forge --prefix "$(CACHE)/shellcheck" shellcheck
