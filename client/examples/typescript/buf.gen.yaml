version: v2
clean: true
plugins:
  - local: protoc-gen-ts_proto
    out: src/gen
    strategy: all
    # Seeds stay below 2^53, so a plain number holds them.
    opt: [outputServices=grpc-js, esModuleInterop=true, forceLong=number]
