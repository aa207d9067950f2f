BIN := .venv/bin
PORT ?= 8000
# uv finds or downloads the interpreter that .python-version names. Without uv on PATH, any python3 installs it here.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable

.PHONY: demo test test-js lint lock

demo: .venv/installed
	NEARKIN_DATA_DIR=demo-data NEARKIN_DATABASE_URL= $(BIN)/nearkin demo --port $(PORT)

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The only target that requires Node.js.
test-js: node_modules/.package-lock.json
	npm run lint
	npm test

node_modules/.package-lock.json: package.json package-lock.json
	@node -e 'process.exit(parseInt(process.versions.node) >= 26 ? 0 : 1)' 2>/dev/null || \
		{ echo "make test-js requires Node.js 26 or later on PATH: see https://nodejs.org/" >&2; exit 1; }
	npm ci --no-audit --no-fund

lock: | $(UV)
	$(UV) pip compile pyproject.toml --quiet --upgrade --all-extras --universal --no-header --no-annotate -o constraints.txt

# Run outside the checkout, where pyenv would apply .python-version to python3.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) '.[dev]'
	touch $@
