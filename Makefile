# The everyday commands. CMake does the building.
#
#   make          build build/troika
#   make run      answer PROMPT with MODEL, downloading it if need be; ARGS adds options
#   make test     run the quick tests; TEST_ARGS adds options
#   make oracle   compare with PyTorch and other references; PYTEST_ARGS adds options
#   make clean    remove the build folder

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PROMPT ?= Explain in three sentences why the sky is blue.
BUILD = build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=

# These two reach the program through the environment, so that neither make nor the shell reads them as code.
export TROIKA_RUN_MODEL := $(value MODEL)
export TROIKA_RUN_PROMPT := $(value PROMPT)
unexport MODEL PROMPT
MAKEOVERRIDES =

# $(call compile,GROUPS OF PACKAGES,TESTS ON OR OFF). Standard output is kept for results. Some systems, such as
# Ubuntu 22.04, have no shader compiler, so that is tried only for a new build folder.
define compile
@scripts/install-packages $(1) >&2
@test -f "$(BUILD)/CMakeCache.txt" || scripts/install-packages gpu >&2 || echo "Going on without the GPU." >&2
@cmake -S . -B "$(BUILD)" --log-level=WARNING -DTROIKA_TESTS=$(2) $(CMAKE_FLAGS) >&2
@MAKEFLAGS= MAKELEVEL= cmake --build "$(BUILD)" --parallel $(JOBS) >&2
endef

.PHONY: all run test oracle clean
.NOTPARALLEL:

all:
	$(call compile,build,OFF)

run: all
	@"$(BUILD)/troika" run $(ARGS) -- "$$TROIKA_RUN_MODEL" "$$TROIKA_RUN_PROMPT"

test:
	$(call compile,build test,ON)
	@scripts/install-packages mesa >&2 || echo "The GPU's tests will be skipped." >&2
	@python3 scripts/run_tests.py --jobs $(JOBS) "$(BUILD)" $(TEST_ARGS)

oracle:
	$(call compile,build test venv,ON)
	@scripts/install-packages web >&2 || echo "The page's tests will be skipped." >&2
	@scripts/make-venv "$(BUILD)/oracle-venv" tests/oracle/requirements.txt
	TROIKA="$$(realpath "$(BUILD)/troika")" TROIKA_PROBES="$$(realpath "$(BUILD)/tests")" \
		"$(BUILD)/oracle-venv/bin/python" -m pytest tests/oracle $(PYTEST_ARGS)

clean:
	rm -rf "$(BUILD)"
