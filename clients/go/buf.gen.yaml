# scripts/contract runs this, with the generators that internal/generators/go.mod pins.
version: v2
plugins:
  - local: protoc-gen-go
    out: .
    opt: &options
      - module=lookalike.invalid/lookalike
      - Mlookalike/v1/lookalike.proto=lookalike.invalid/lookalike/lookalikepb;lookalikepb
  - local: protoc-gen-go-grpc
    out: .
    opt: *options
