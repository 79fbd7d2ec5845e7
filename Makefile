ifeq ($(OS),Windows_NT)
$(error regctl does not run on Windows; run it inside WSL)
endif

PYTHON ?= python3
EXTRAS ?= dev
BOOT ?= amd64
QUICK = -m 'not slow and not real_time' -n auto --maxprocesses 4 --dist worksteal
PYTHON_VERSION := $(shell cat .python-version)
UV_VERSION := $(shell sed -n 's/^uv==//p' constraints.txt)
UV = .uv/bin/uv
COMPILE = $(UV) pip compile --quiet --upgrade --no-annotate --custom-compile-command 'make pins' --python-version 3.13
# pip has just fetched uv with the system's certificates, which a proxy may require.
export UV_TLS_CA_STORE ?= system
# The tests start regctl hundreds of times, and each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test booted lint install pins

demo: .venv/with-train
	.venv/bin/regctl demo $(ARGS)

# One thread a worker, since the libraries' own thread pools would compete for the same cores.
test: .venv/with-$(EXTRAS)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 .venv/bin/pytest $(or $(ARGS),$(QUICK))

booted: .venv/with-$(EXTRAS)
	.venv/bin/pytest tests/booted --boot=$(BOOT) --exitfirst $(ARGS)

lint: .venv/with-$(EXTRAS)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# The program works without a model that is out of reach, and the command has said how to add it.
install: .venv/with-$(EXTRAS)
	.venv/bin/regctl models || true

# Moves the workstation's and the Pi's pins to the latest releases. The Pi keeps Trixie's numpy, for picamera2.
pins: | .uv/uv-$(UV_VERSION)
	$(COMPILE) pyproject.toml --all-extras --universal --output-file constraints.txt
	echo numpy==2.2.4 | $(COMPILE) pyproject.toml --constraints - --python-platform aarch64-manylinux_2_40 \
	  --only-binary :all: --no-binary srt --generate-hashes --output-file firmware_config/requirements.txt

.venv/with-%: pyproject.toml constraints.txt .venv/python-$(PYTHON_VERSION) | .uv/uv-$(UV_VERSION)
	$(UV) pip install --python .venv --constraints constraints.txt --build-constraints constraints.txt \
	  --compile-bytecode --editable '.[$*]'
	touch $@

# uv downloads the interpreter if the system lacks it. An environment of another version is replaced.
.venv/python-$(PYTHON_VERSION): | .uv/uv-$(UV_VERSION)
	$(UV) venv --clear --no-project --python $(PYTHON_VERSION) .venv
	touch $@

.uv/uv-$(UV_VERSION):
	$(PYTHON) -m venv --clear .uv
	.uv/bin/pip install --quiet --only-binary :all: uv==$(UV_VERSION)
	touch $@
