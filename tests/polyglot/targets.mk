.PHONY: test-polyglot

# Needs Node.js, the Debian packages that docs/clients.md lists, and grpcurl or micromamba.
test-polyglot: .venv/.has-dev $(if $(shell command -v grpcurl),,.venvs/grpcurl/bin/grpcurl)
	cd client/examples/typescript && npm install --silent --no-audit --no-fund && npm run --silent build
	cmake -S client/examples/cpp -B build/cpp --log-level=WARNING
	cmake --build build/cpp --parallel 2
	PATH="$(CURDIR)/$(BIN):$$PATH:$(CURDIR)/.venvs/grpcurl/bin" TEST_POLYGLOT=1 \
		$(BIN)/pytest tests/polyglot $(ARGS)

.venvs/grpcurl/bin/grpcurl:
	micromamba create --quiet --yes --prefix $(CURDIR)/.venvs/grpcurl \
		--override-channels --channel conda-forge grpcurl
