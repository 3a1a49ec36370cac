PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL = $(BIN)/pip install -q $(PIP_FLAGS)
CPU_TORCH := torch==2.13.0+cpu
TORCH_INDEX := https://download.pytorch.org/whl
# The NVIDIA driver's version; empty without a card. On a login node, pass that of the GPU nodes.
DRIVER ?= $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -m1 '^[0-9]')
DRIVER_MAJOR := $(firstword $(subst ., ,$(DRIVER)))

# PyPI's torch for Linux brings gigabytes of CUDA 13, which needs driver 580.
ifneq ($(shell uname),Linux)
INSTALL_TORCH =
else ifeq ($(DRIVER_MAJOR),)
INSTALL_TORCH = $(PIP_INSTALL) $(CPU_TORCH) 2>/dev/null || \
  $(PIP_INSTALL) torch --index-url $(TORCH_INDEX)/cpu || true
else ifeq ($(shell test $(DRIVER_MAJOR) -lt 580 && echo old),old)
INSTALL_TORCH = $(PIP_INSTALL) torch --index-url $(TORCH_INDEX)/cu126
ifeq ($(shell test $(DRIVER_MAJOR) -lt 525 && echo old),old)
$(warning NVIDIA driver $(DRIVER) is older than 525; until it is updated, dctgpu needs --device cpu)
endif
endif

.PHONY: install demo browser test test-slurm gpu-check bench

install: $(VENV)/.installed

$(VENV)/.torch: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL_TORCH)
	touch $@

$(VENV)/.installed: $(VENV)/.torch
	$(PIP_INSTALL) -e .
	touch $@

# The extra `cpu` would overwrite faiss-gpu, which has the same import name as faiss-cpu.
$(VENV)/.tools: $(VENV)/.torch
	$(PIP_INSTALL) -e ".[test$$($(BIN)/python -c 'import faiss' 2>/dev/null || echo ,cpu)]"
	touch $(VENV)/.installed $@

demo: install
	$(BIN)/dctgpu build-db examples/proteins.fa -o demo.dctdb
	$(BIN)/dctgpu search examples/query.fa demo.dctdb -k 4 \
	  --columns query,target,score,tm_score,evalue,target_description

browser:
	tests/install_browser.sh

# Python then compiles only the modules that the tests import, and does so once.
unexport PYTHONDONTWRITEBYTECODE
test:
	$(MAKE) --no-print-directory -j 2 browser $(VENV)/.tools PIP_FLAGS=--no-compile
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy & $(BIN)/pytest -n 2 --dist loadfile && wait $$!

test-slurm: $(VENV)/.tools
	tests/with_slurm.sh $(BIN)/pytest -m slurm

# Installs nothing, so that it works offline.
gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) bench/gpu_check.py $(ARGS)

bench: $(VENV)/.tools
	$(BIN)/python -m bench $(FASTA) $(ARGS)
