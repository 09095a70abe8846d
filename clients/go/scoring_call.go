package lookalike

import (
	"context"
	"encoding/binary"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"

	pb "lookalike.invalid/lookalike/lookalikepb"
)

// A scoringCall is one call of ScoreBatches or ScoreStream. Requests are encoded already, so they
// travel as a message's unknown fields, which protobuf writes out as they are.
type scoringCall interface {
	grpc.ClientStream
	send([]entry) error
	receive() ([]*pb.ScoreResponse, error)
}

func (c *Client) openScoringCall(ctx context.Context, chosen streamSettings) (scoringCall, error) {
	if chosen.unbatched {
		stream, err := c.scorer.ScoreStream(ctx)
		return unbatchedCall{stream}, err
	}
	stream, err := c.scorer.ScoreBatches(ctx)
	return batchedCall{stream}, err
}

type batchedCall struct{ pb.Scorer_ScoreBatchesClient }

func (c batchedCall) send(entries []entry) error {
	const requestsField = 1
	fields := make([]byte, 0, sizeOf(entries)+len(entries)*(1+binary.MaxVarintLen32))
	for _, e := range entries {
		fields = protowire.AppendTag(fields, requestsField, protowire.BytesType)
		fields = protowire.AppendBytes(fields, e.encoded)
	}
	var message pb.ScoreBatchesRequest
	message.ProtoReflect().SetUnknown(fields)
	return c.Send(&message)
}

func (c batchedCall) receive() ([]*pb.ScoreResponse, error) {
	reply, err := c.Recv()
	return reply.GetResponses(), err
}

type unbatchedCall struct{ pb.Scorer_ScoreStreamClient }

func (c unbatchedCall) send(entries []entry) error {
	var message pb.ScoreRequest
	message.ProtoReflect().SetUnknown(entries[0].encoded)
	return c.Send(&message)
}

func (c unbatchedCall) receive() ([]*pb.ScoreResponse, error) {
	response, err := c.Recv()
	return []*pb.ScoreResponse{response}, err
}
