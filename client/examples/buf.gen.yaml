# Stubs for Go, Java and Rust. Keep your language's lines, put its plugins on PATH, and run this
# from the repository's root:
#
#   buf generate protos --template client/examples/buf.gen.yaml
version: v2
managed:
  enabled: true
  override:
    # Where the stubs will live in your own Go module.
    - file_option: go_package_prefix
      value: example.com/trainer/gen
plugins:
  - { local: protoc-gen-go, out: build/gen/go, opt: paths=source_relative }
  - { local: protoc-gen-go-grpc, out: build/gen/go, opt: paths=source_relative }

  - { protoc_builtin: java, out: build/gen/java }
  - { local: protoc-gen-grpc-java, out: build/gen/java }

  - { local: protoc-gen-prost, out: build/gen/rust }
  - { local: protoc-gen-tonic, out: build/gen/rust }
