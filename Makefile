# Each target sets up what it needs in $(VENV). docs/development.md describes them.

PYTHON ?= python3
VENV ?= .venv
PYTEST_ARGS ?=
BENCH_ARGS ?=
FUZZ_SECONDS ?= 600
REPORT ?= hardware-report.md
REPORT_ARGS ?=

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
WITH_TOOLS := PATH="$(abspath $(BIN)):$$PATH"  # for tools that start other tools
CYTHON_SOURCES := $(shell find gpuiso -name '*.pyx' -o -name '*.pxd')
NATIVE_SOURCES := $(CYTHON_SOURCES) $(shell find csrc -name '*.[ch]')
KERNELS := $(shell find tests/kernels gpuiso examples hardware -name '*.cu')

.PHONY: demo build test lint bench kernels wheel check-install fuzz fuzz-ptx clean
.PHONY: sanitize sanitize-threads sanitize-memory hardware-report hardware-rehearsal
.PHONY: test-ray test-oldest-triton build-free-threaded test-free-threaded bench-free-threaded
.DELETE_ON_ERROR:
.NOTPARALLEL:  # The targets share one environment.
.PRECIOUS: $(VENV)/.group-%

demo: build
	$(BIN)/gpuiso demo

build: $(VENV)/.built

test: build $(VENV)/.group-test
	$(BIN)/python -m pytest $(PYTEST_ARGS)

# `make test` runs these too, but skips them where no network namespace can be made. This fails.
test-ray: build $(VENV)/.group-test
	$(BIN)/python -m scripts.local_ray $(BIN)/python -m pytest tests/cluster $(PYTEST_ARGS)

# The environment has the newest.
test-oldest-triton: build $(VENV)/.group-test build/oldest-triton/triton
	PYTHONPATH="$(abspath build/oldest-triton)" $(BIN)/python -m pytest \
		$(or $(PYTEST_ARGS),tests/jit tests/ptx -k 'jit or triton')

build/oldest-triton/triton: | $(VENV)/.ready
	$(PIP) install --no-deps --target $(@D) 'triton==3.6.*'

lint: build $(VENV)/.group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(WITH_TOOLS) cython-lint $(CYTHON_SOURCES)
	$(BIN)/python scripts/check_layers.py
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml \
		--allowlist scripts/stubtest_allowlist.txt gpuiso._native

bench: build $(VENV)/.group-bench
	$(BIN)/python -m bench $(BENCH_ARGS)

hardware-report:
	$(PYTHON) -m hardware "$(REPORT)" $(REPORT_ARGS)

hardware-rehearsal: REPORT = build/rehearsal.md
hardware-rehearsal: $(VENV)/.group-build $(VENV)/.group-test
	$(BIN)/python -m hardware "$(REPORT)" --rehearse --minutes 20 $(REPORT_ARGS)

# nvcc runs in each kernel's folder, and line information loses its folders, so that no path of this
# machine gets into the PTX. nvcc stamps its own PTX version, which older drivers refuse, so that
# becomes driver 12.0's. A test has ptxas check that the code needs nothing newer.
kernels: $(VENV)/.group-toolkit
	@set -e; nvcc=$$($(BIN)/python -c 'import nvidia.cu13 as c; print(*c.__path__)')/bin/nvcc; \
	for path in $(basename $(KERNELS)); do \
		case $$path in *_sm80) flags=-arch=sm_80;; *) flags=-arch=sm_75;; esac; \
		case $$path in gpuiso/*|examples/*) flags="$$flags -lineinfo";; esac; \
		echo "nvcc -ptx $$flags $$path.cu"; name=$${path##*/}; \
		(cd $${path%/*} && "$$nvcc" -ptx $$flags $$name.cu -o $$name.ptx); \
		sed -i -e 's/^\.version .*/.version 8.0/' -e '/^\s*\.file/s|".*/|"|' $$path.ptx; \
	done

wheel: $(VENV)/.group-wheel
	rm -rf dist wheelhouse
	$(BIN)/python -m build
	$(WITH_TOOLS) auditwheel repair --wheel-dir wheelhouse dist/*.whl
	$(BIN)/python scripts/check_wheel.py wheelhouse/*.whl

check-install: wheel
	scripts/check_install.sh $(BIN)/python wheelhouse/*.whl nvrtc nvrtc-cu12 nvcc
	scripts/check_install.sh $(BIN)/python "git+file://$(CURDIR)"

sanitize: sanitize-threads sanitize-memory

sanitize-threads: build/tsan/core_stress build/tsan/turns_stress build/tsan/emulator_stress
	set -e; for program in $^; do scripts/run_sanitized.sh $$program; done

build/tsan/core_stress build/tsan/turns_stress: $(wildcard csrc/core/*.[ch])
build/tsan/core_stress: CPPFLAGS += -DGI_GENERATION_BITS=6
build/tsan/emulator_stress: $(filter csrc/emulator/%,$(NATIVE_SOURCES))
build/tsan/%: tests/native/%.c
	mkdir -p $(@D)
	$(CC) -std=gnu11 -O1 -g -Wall -Wextra -Werror -fsanitize=thread -Icsrc -Icsrc/emulator \
		$(CPPFLAGS) $(filter %.c,$^) -o $@ -pthread -lm -ldl

# These spend their time in NVIDIA's compilers, or in starting and awaiting other processes.
NOT_SANITIZED := $(patsubst %,tests/cpp/test_%.py,cache headers options sources) \
	tests/ecosystem/test_examples.py tests/isolation/test_sandbox.py tests/hardware_report \
	tests/ptx/test_fenced_kernels.py tests/isolation/test_sandbox_code.py tests/cluster

# `make test` breaks into every point of every operation. The slower builds take a sample.
SAMPLED := GPUISO_INJECTION_STRIDE=$${GPUISO_INJECTION_STRIDE:-4}

# In a copy of the tree, so that the ordinary build stays as it is.
sanitize-memory: $(VENV)/.group-build $(VENV)/.group-test
	rm -rf build/asan/tree && mkdir -p build/asan/tree
	tar -c --exclude='*.so' --exclude=__pycache__ \
		$(filter-out build dist wheelhouse %.egg-info,$(wildcard *)) | tar -x -C build/asan/tree
	python="$$(cd $(BIN) && pwd)/python" && cd build/asan/tree && \
		GPUISO_SANITIZE=address,undefined "$$python" setup.py -q build_ext -i -b ../lib && \
		$(SAMPLED) PYTHONPATH="$$PWD" scripts/run_sanitized.sh --preload "$$python" -m pytest \
		$(or $(PYTEST_ARGS),$(addprefix --ignore=,$(NOT_SANITIZED)))

FREE_THREADED_PYTHON ?= build/python3.14t/bin/python3.14t
FREE_THREADED_VENV := .venv-free-threaded

build-free-threaded: $(filter build/%,$(FREE_THREADED_PYTHON))
	$(MAKE) PYTHON=$(FREE_THREADED_PYTHON) VENV=$(FREE_THREADED_VENV) \
		build $(FREE_THREADED_VENV)/.group-test-core
	$(FREE_THREADED_VENV)/bin/python -c \
		'import sys, gpuiso; assert not sys._is_gil_enabled(), "the GIL is on"'

# Without the GIL a collection visits every object, so the tests that collect most run apart.
COLLECTING := tests/promises/test_reentrancy.py tests/promises/test_failing_calls.py

test-free-threaded: build-free-threaded
	$(FREE_THREADED_VENV)/bin/python -m pytest \
		$(or $(PYTEST_ARGS),tests/core tests/streams tests/shares tests/promises \
		$(COLLECTING:%=--ignore=%))
	$(if $(PYTEST_ARGS),,$(SAMPLED) $(FREE_THREADED_VENV)/bin/python -m pytest $(COLLECTING))

bench-free-threaded: build-free-threaded
	$(FREE_THREADED_VENV)/bin/python -m bench bench/test_threads.py $(BENCH_ARGS)

build/python3.14t/bin/python3.14t:
	@command -v micromamba >/dev/null || \
		{ echo "Install micromamba, or set FREE_THREADED_PYTHON to an interpreter." >&2; exit 1; }
	micromamba create -qy -p ./build/python3.14t -c conda-forge python=3.14 python-freethreading

build/ccache/bin/ccache:
	micromamba create -qy -p ./build/ccache -c conda-forge ccache

fuzz: build $(VENV)/.group-fuzz fuzz-ptx
	set -e; for target in fuzz/fuzz_*.py; do \
		$(BIN)/python $$target -max_total_time=$(FUZZ_SECONDS); \
	done

fuzz-ptx: build/fuzz/ptx_front_end/fuzzer
	mkdir -p $(<D)/corpus
	scripts/run_sanitized.sh $< $(<D)/corpus tests/kernels -artifact_prefix=$(<D)/ \
		-max_len=16384 -timeout=10 -max_total_time=$(FUZZ_SECONDS)

build/fuzz/ptx_front_end/fuzzer: fuzz/ptx_front_end.c $(filter csrc/emulator/ptx/%,$(NATIVE_SOURCES))
	mkdir -p $(@D)
	clang -std=gnu11 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
		-Icsrc/emulator $(filter %.c,$^) -o $@ -lm

clean:
	rm -rf build dist wheelhouse *.egg-info $(VENV)/.built $(FREE_THREADED_VENV)
	find gpuiso -name '*.so' -delete

$(VENV)/.ready:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install 'pip>=25.1'
	touch $@

$(VENV)/.group-%: pyproject.toml | $(VENV)/.ready
	$(PIP) install --group $*
	touch $@

$(VENV)/.built: $(VENV)/.group-build setup.py $(NATIVE_SOURCES)
	$(PIP) install --no-build-isolation --no-deps --editable .
	touch $@
