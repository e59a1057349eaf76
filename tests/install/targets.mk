.PHONY: test-install

# Installs what is committed. Python 3.13 comes from micromamba.
test-install: .venv/.has-dev .venvs/python3.13/bin/python
	TEST_INSTALL=1 $(BIN)/pytest tests/install $(ARGS)
