//go:build generators

// Package generators pins the programs that generate lookalikepb. It is a module of its own, so
// that the client's users do not depend on them. Keep its protobuf at the client's version.
package generators

import (
	_ "google.golang.org/grpc/cmd/protoc-gen-go-grpc"
	_ "google.golang.org/protobuf/cmd/protoc-gen-go"
)
