# scripts/contract runs buf.
version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  # Names that the contract fixes: the services Scorer and Collections, and the messages that calls
  # share, which are ScoreRequest, ScoreResponse, Collection and Reference.
  ignore_only:
    SERVICE_SUFFIX: &contract [proto/lookalike/v1/lookalike.proto]
    RPC_REQUEST_RESPONSE_UNIQUE: *contract
    RPC_REQUEST_STANDARD_NAME: *contract
    RPC_RESPONSE_STANDARD_NAME: *contract
breaking:
  use:
    - FILE
