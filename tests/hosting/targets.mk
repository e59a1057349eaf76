# OpenEnv's pins conflict with those of other stacks, so its tests get an environment of their own.
.PHONY: test-hosted-openenv bench-hosted

test-hosted-openenv: .venvs/hosting-openenv/.ready
	$(OFFLINE) $(<D)/bin/pytest tests/hosting/openenv $(ARGS)

bench-hosted: .venvs/hosting-openenv/.ready
	$(OFFLINE) $(<D)/bin/python -m tests.load.bench_hosted $(ARGS)

.venvs/hosting-openenv/.ready: pyproject.toml | $(BIN)/uv
	test -d $(@D) || $(BIN)/uv venv --quiet --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --editable '.[openenv,dev]'
	@touch $@
